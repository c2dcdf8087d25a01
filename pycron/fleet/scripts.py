"""The fleet's Lua scripts. Each is one step that no other member can come between.

A machine's id is its name, a tab, and its scheduler's token. All times are by Redis's clock.
"""

KEYS = (
    "meta",  # hash: the data's epoch, when it will be whole, the last beat, and who speaks
    "ids",  # sorted set, by text, so that the machines with one name are neighbours
    "silent_at",  # sorted set: when each machine counts as silent
    "stopped",  # set: those that stopped cleanly
    "seen",  # this and the next three are hashes by id
    "periods",  # each machine's --silent-after
    "reports",
    "jobs",
    "silences",  # hash by name: the concerns about silent machines
    "seats",  # sorted set: the members who remember the roster, and until when
)

_COMMON = f"""
local {", ".join(KEYS)} = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local given = cjson.decode(ARGV[2])

local function number(key, field) return tonumber(redis.call('HGET', key, field)) or 0 end

local function named(name)
  return redis.call('ZRANGEBYLEX', ids, '[' .. name .. '\\t', '(' .. name .. '\\n')
end

local function remove(id)
  redis.call('ZREM', ids, id)
  redis.call('ZREM', silent_at, id)
  redis.call('SREM', stopped, id)
  for _, hash in ipairs({{seen, periods, reports, jobs}}) do redis.call('HDEL', hash, id) end
end

local function bounded(hash, field, limit)
  return redis.call('HSTRLEN', hash, field) <= limit and redis.call('HGET', hash, field) or ''
end
"""

BEAT = (
    _COMMON
    + """
local me = given
-- A Redis that starts from a snapshot has lost the latest beats, and so begins a new epoch too.
if number(seen, me.id) + 0.001 < me.heard_at then
  redis.call('HDEL', meta, 'epoch', 'whole_at')
end
redis.call('HSETNX', meta, 'epoch', me.id .. now)
-- Data this young may be what is left of a loss, until each member has had its turn to put back.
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

-- A machine replaces a namesake that has stopped, or that it has never been alive beside.
-- One that was alive after all comes back with its own next beat.
local is_new = redis.call('ZADD', ids, 0, me.id) == 1
local twins = 0
for _, id in ipairs(named(me.name)) do
  if id ~= me.id then
    local last_seen = number(seen, id)
    if redis.call('SISMEMBER', stopped, id) == 1 or (is_new and last_seen < now - me.uptime) then
      remove(id)
    elseif now < last_seen + number(periods, id) then
      twins = twins + 1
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
local speaks = redis.call('HGET', meta, 'speaker') == me.id
  or now > number(meta, 'speaker_until') or me.voice > number(meta, 'speaker_voice')
if speaks then
  redis.call('HSET', meta, 'speaker', me.id, 'speaker_until', lease, 'speaker_voice', me.voice)
end
redis.call('ZREMRANGEBYSCORE', seats, '-inf', now)
redis.call('ZREM', seats, me.id)  -- so that each new speaker's seat is taken from another
local has_seat = speaks or (me.voice > 0 and redis.call('ZCARD', seats) < me.seats)
if has_seat then redis.call('ZADD', seats, lease, me.id) end

return {redis.call('HGET', meta, 'epoch'), speaks and 1 or 0, has_seat and 1 or 0, twins,
        redis.call('HEXISTS', jobs, me.id), now >= number(meta, 'whole_at') and 1 or 0,
        tostring(now)}
"""
)

SURVEY = (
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

JOBS = (
    _COMMON
    + """
local texts = {}
for at, id in ipairs(given.ids) do texts[at] = bounded(jobs, id, given.longest) end
return texts
"""
)

# After Redis has lost its data. A name that has reported since is left alone. Several members put
# back copies of different ages, in any order, so what is known later wins.
RESTORE = (
    _COMMON
    + """
local missing = {}
for _, row in ipairs(given.rows) do
  local is_missing = true
  for _, id in ipairs(named(row.name)) do
    is_missing = is_missing and number(seen, id) + 0.001 < row.seen_at
  end
  if is_missing then missing[#missing + 1] = row end
end
for _, row in ipairs(missing) do
  for _, id in ipairs(named(row.name)) do remove(id) end
end
for _, row in ipairs(missing) do
  redis.call('ZADD', ids, 0, row.id)
  redis.call('ZADD', silent_at, math.max(row.silent_at, now + row.period), row.id)
  redis.call('HSET', seen, row.id, row.seen_at)
  redis.call('HSET', periods, row.id, row.period)
  redis.call('HSET', reports, row.id, row.report)
  if row.is_stopped then redis.call('SADD', stopped, row.id) end
end
for _, row in ipairs(given.rows) do
  local is_heard_since = number(seen, row.id) > row.seen_at + 0.001
  if row.was_silent and not is_heard_since then redis.call('ZADD', silent_at, 'XX', 0, row.id) end
end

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

# A machine that has been heard since the caller looked is kept.
FORGET = (
    _COMMON
    + """
for id, seen_at in pairs(given.seen) do
  if number(seen, id) < seen_at + 0.001 then remove(id) end
end
if given.retired ~= '' then redis.call('HDEL', silences, given.retired) end
"""
)
