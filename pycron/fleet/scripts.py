"""The fleet's Lua scripts. Redis runs each one atomically.

A machine's id is its name, a tab, and its scheduler's token. All times are by Redis's clock.

A beat is one machine's report. The roster is the list of all machines. One machine, the speaker,
alerts about those that go silent. A few, the keepers, hold a copy of the roster, and put it back
when a new epoch tells them that Redis has lost its data.

In `meta`, `whole_at` is when the roster counts as complete, and `speaker_voice` is the speaker's
`SpeakerRank`. Comparisons of times allow 0.001 seconds, since times are rounded on their way.
"""

KEYS = (
    "meta",  # hash: the data's epoch, when the roster is complete, the last beat, and the speaker
    "ids",  # sorted set, by text, so that the machines with one name are neighbours
    "silent_at",  # sorted set: when each machine counts as silent
    "stopped",  # set: those that stopped cleanly
    "seen",  # this and the next three are hashes by id
    "periods",  # each machine's --silent-after
    "reports",
    "jobs",
    "silences",  # hash by name: the concerns about silent machines
    "seats",  # sorted set: the keepers, and when each one's lease ends
)

_COMMON = f"""
local {", ".join(KEYS)} = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local given = cjson.decode(ARGV[2])

local function number(key, field) return tonumber(redis.call('HGET', key, field)) or 0 end

local function ids_named(name)
  return redis.call('ZRANGEBYLEX', ids, '[' .. name .. '\\t', '(' .. name .. '\\n')
end

local function remove(id)
  redis.call('ZREM', ids, id)
  redis.call('ZREM', silent_at, id)
  redis.call('SREM', stopped, id)
  for _, hash in ipairs({{seen, periods, reports, jobs}}) do redis.call('HDEL', hash, id) end
end

-- Returns the field's text, or '' if it is missing or too long.
local function bounded(hash, field, limit)
  return redis.call('HSTRLEN', hash, field) <= limit and redis.call('HGET', hash, field) or ''
end
"""

# Takes a `Beat`, a report, and the jobs or ''. Stores them, and returns the fields of a `Role`.
BEAT = (
    _COMMON
    + """
local me = given
-- A Redis that starts from a snapshot has lost the latest beats, and so begins a new epoch too.
if number(seen, me.id) + 0.001 < me.heard_at then
  redis.call('HDEL', meta, 'epoch', 'whole_at')
end
redis.call('HSETNX', meta, 'epoch', me.id .. now)
-- A new epoch may follow a loss, so the roster is not complete until each keeper has had a beat.
redis.call('HSETNX', meta, 'whole_at', now + 1.5 * me.interval)

-- If no beat came when one was due, Redis was away. Whoever was not silent gets a whole period.
if now > number(meta, 'next_beat_by') then
  local after = '(' .. number(meta, 'last_beat')
  local waiting = redis.call('ZRANGEBYSCORE', silent_at, after, '+inf', 'WITHSCORES')
  for at = 1, #waiting, 2 do
    local renewed = now + number(periods, waiting[at])
    if tonumber(waiting[at + 1]) < renewed then
      redis.call('ZADD', silent_at, renewed, waiting[at])
    end
  end
end
redis.call('HSET', meta, 'last_beat', now, 'next_beat_by', now + 1.5 * me.interval)

-- A machine replaces another of its name that has stopped, or has not been heard since this one
-- started. If the other is alive after all, its next beat adds it again.
local is_new = redis.call('ZADD', ids, 0, me.id) == 1
local namesakes = 0
for _, id in ipairs(ids_named(me.name)) do
  if id ~= me.id then
    local last_seen = number(seen, id)
    local has_stopped = redis.call('SISMEMBER', stopped, id) == 1
    local is_predecessor = is_new and last_seen < now - me.uptime
    if has_stopped or is_predecessor then
      remove(id)
    elseif now < last_seen + number(periods, id) then
      namesakes = namesakes + 1
    end
  end
end

redis.call('ZADD', silent_at, now + me.silent_in, me.id)
redis.call('HSET', seen, me.id, now)
redis.call('HSET', periods, me.id, me.period)
redis.call('HSET', reports, me.id, ARGV[3])
if ARGV[4] ~= '' then redis.call('HSET', jobs, me.id, ARGV[4]) end

local lease = me.is_stopped and 0 or now + 2.5 * me.interval
if me.is_stopped then redis.call('SADD', stopped, me.id) end
local was_speaker = redis.call('HGET', meta, 'speaker') == me.id
local is_vacant = now > number(meta, 'speaker_until')
local outranks_speaker = me.rank > number(meta, 'speaker_voice')
local is_speaker = was_speaker or is_vacant or outranks_speaker
if is_speaker then
  redis.call('HSET', meta, 'speaker', me.id, 'speaker_until', lease, 'speaker_voice', me.rank)
end
redis.call('ZREMRANGEBYSCORE', seats, '-inf', now)
-- The speaker is always a keeper. The others apply afresh, so that one of them makes room for it.
redis.call('ZREM', seats, me.id)
local has_target = me.rank > 0
local is_keeper = is_speaker or (has_target and redis.call('ZCARD', seats) < me.most_keepers)
if is_keeper then redis.call('ZADD', seats, lease, me.id) end

return {redis.call('HGET', meta, 'epoch'), is_speaker and 1 or 0, is_keeper and 1 or 0, namesakes,
        redis.call('HEXISTS', jobs, me.id), now >= number(meta, 'whole_at') and 1 or 0,
        tostring(now)}
"""
)

# Returns the time, the epoch, a row for each machine, and the concerns about the silent ones.
READ_ROSTER = (
    _COMMON
    + """
local rows, concerns = {}, {}
local everyone = redis.call('ZRANGE', silent_at, 0, given.most - 1, 'WITHSCORES')
for at = 1, #everyone, 2 do
  local id = everyone[at]
  local seen_at, period = tostring(number(seen, id)), tostring(number(periods, id))
  rows[#rows + 1] = {id, everyone[at + 1], seen_at, period,
                     redis.call('SISMEMBER', stopped, id), bounded(reports, id, given.longest)}
end
for at, name in ipairs(redis.call('HKEYS', silences)) do
  if at <= given.most then concerns[at] = {name, bounded(silences, name, given.longest)} end
end
return {tostring(now), redis.call('HGET', meta, 'epoch') or '', rows, concerns}
"""
)

# Returns the list of jobs, as JSON, of each machine that is asked for.
READ_JOBS = (
    _COMMON
    + """
local texts = {}
for at, id in ipairs(given.ids) do texts[at] = bounded(jobs, id, given.longest) end
return texts
"""
)

# Puts back a keeper's copy of the roster, except for the names that have reported since. Several
# keepers may put back copies of different ages, in any order. So a row or a concern is written only
# if it is more recent than what Redis has.
RESTORE = (
    _COMMON
    + """
local missing = {}
for _, row in ipairs(given.rows) do
  local is_missing = true
  for _, id in ipairs(ids_named(row.name)) do
    is_missing = is_missing and number(seen, id) + 0.001 < row.seen_at
  end
  if is_missing then missing[#missing + 1] = row end
end
for _, row in ipairs(missing) do
  for _, id in ipairs(ids_named(row.name)) do remove(id) end
end
for _, row in ipairs(missing) do
  redis.call('ZADD', ids, 0, row.id)
  redis.call('ZADD', silent_at, math.max(row.silent_at, now + row.period), row.id)
  redis.call('HSET', seen, row.id, row.seen_at)
  redis.call('HSET', periods, row.id, row.period)
  redis.call('HSET', reports, row.id, row.report)
  if row.is_stopped then redis.call('SADD', stopped, row.id) end
end
-- A machine that was silent stays so, unless it has been heard since the copy was made.
for _, row in ipairs(given.rows) do
  local is_heard_since = number(seen, row.id) > row.seen_at + 0.001
  if row.was_silent and not is_heard_since then redis.call('ZADD', silent_at, 'XX', 0, row.id) end
end

-- Returns the latest time in a `Silence`.
local function changed_at(text)
  local silence = cjson.decode(text)
  return math.max(silence.since, tonumber(silence.alerted_at) or 0,
                  tonumber(silence.cleared_at) or 0, unpack(silence.returns or {}))
end
for name, silence in pairs(given.silences) do
  local is_known, known_at = pcall(changed_at, redis.call('HGET', silences, name))
  if not is_known or known_at < changed_at(silence) then
    redis.call('HSET', silences, name, silence)
  end
end
"""
)

# Removes machines, except any that has been heard since the caller looked. If a name is `retired`,
# the concern about its silence goes too.
FORGET = (
    _COMMON
    + """
for id, seen_at in pairs(given.seen) do
  if number(seen, id) < seen_at + 0.001 then remove(id) end
end
if given.retired ~= '' then redis.call('HDEL', silences, given.retired) end
"""
)
