"""Lua scripts for the steps that must be atomic. The core decides, and these only store.

The keys: `state` is a hash with the shared state, and `log` a stream of commits and messages.
`nodes` has each node's last heartbeat, as "TIME REPORT". `inbox` and `later` have the one-off tasks
that are due and not yet due. `turn` names a node that alone may commit for a moment.

Redis is unsettled when it may have lost writes, and takes no commit until a node restores it.
"""

# Returns the server's id, which changes when it restarts or a replica is promoted. The id is empty
# if the host hides it, as Redis Cloud and Redis Software do by allowing no INFO in a script.
SERVER_ID = """
local function server_id()
  local info = redis.pcall('INFO', 'replication')
  return type(info) == 'string' and string.match(info, 'master_replid:(%w+)') or ''
end
"""

# Every script gets these keys. ARGV[1] has their lifetime in seconds, and then "cached" or "new".
KEYS = ("state", "log", "nodes", "inbox", "later", "turn")
PRELUDE = (
    SERVER_ID
    + """
local state, log, nodes, inbox, later, turn = unpack(KEYS)
local lifetime, script_was = string.match(ARGV[1], '(%d+) (%a+)')

local function now()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

-- Returns the id of the log's last entry.
local function newest()
  local entry = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
  return entry and entry[1] or '0-0'
end

-- Lua cannot unpack more than a few thousand values at once.
local function in_batches(command, key, arguments)
  for first = 1, #arguments, 1000 do
    redis.call(command, key, unpack(arguments, first, math.min(first + 999, #arguments)))
  end
end

local function keep_alive()
  for _, key in ipairs({state, log, nodes, inbox, later}) do
    redis.call('EXPIRE', key, lifetime)
  end
end

-- Marks Redis as unsettled from now, and returns that time. A later heartbeat counts as a node's
-- answer. So if a faster clock has stamped any, all are moved back until none is later.
local function unsettle()
  local since = string.format('%.3f', now())
  redis.call('HSET', state, 'unsettled', since)
  local members, ahead = redis.call('HGETALL', nodes), 0
  for index = 2, #members, 2 do
    ahead = math.max(ahead, string.match(members[index], '^%S+') - since + 0.001)
  end
  for index = 2, ahead > 0 and #members or 0, 2 do
    local beat, report = string.match(members[index], '^(%S+) (.*)')
    redis.call('HSET', nodes, members[index - 1], string.format('%.3f %s', beat - ahead, report))
  end
  return since
end

-- Returns the time since which Redis is unsettled, or false, after looking for signs of a loss.
-- A restart or a promotion gives the server a new id, and either may have lost writes.
-- Where the id is hidden, the sign of a new server is that it did not know this script.
-- A state that has no id on record is a sign only if `is_empty_news`.
local function unsettled_at(is_empty_news)
  local server = server_id()
  local known, since = unpack(redis.call('HMGET', state, 'server', 'unsettled'))
  if known ~= server then
    since = (known or is_empty_news) and unsettle()
    redis.call('HSET', state, 'server', server)
    redis.call('EXPIRE', state, lifetime)
  elseif server == '' and script_was == 'new' and not since then
    since = unsettle()
  elseif since and tonumber(since) > now() + 1 then
    since = unsettle() -- the clock was set back
  end
  return since
end

-- Estimates the bytes that a log entry takes.
local function weight(body) return #body + 100 end

-- Drops the log's oldest entries until it is within `limit` bytes, and returns whether it is.
-- It spares those added since `spared_from`, and the last one, whose id marks the log's end.
local function trim(limit, spared_from)
  local stored = tonumber(redis.call('HGET', state, 'log_bytes') or 0)
  local size, length = stored, redis.call('XLEN', log)
  while size > limit and length > 0 do
    local oldest = redis.call('XRANGE', log, '-', '+', 'COUNT', 1)[1]
    local added_at, body = string.match(oldest[1], '%d+') / 1000, oldest[2][6] -- see `append`
    if length == 1 then size = weight(body) end
    if length == 1 or (spared_from and added_at >= spared_from) then break end
    size, length = size - weight(body), length - 1
    redis.call('XTRIM', log, 'MAXLEN', length)
  end
  if size ~= stored then redis.call('HSET', state, 'log_bytes', size) end
  return size <= limit
end

-- Adds an entry to the log, and trims the log to `limit` bytes.
local function append(kind, author, body, limit, id)
  redis.call('XADD', log, id or '*', 'kind', kind, 'by', author, 'body', body)
  local size = redis.call('HINCRBY', state, 'log_bytes', weight(body))
  if size == weight(body) then keep_alive() end -- the first entry, so the keys may be new
  if size > limit then trim(limit) end
end

-- Output and tasks stop short of the log's limit, so that the next commits displace nothing new.
local BULK_SHARE = 0.75

-- The change is as `records.encode_change` writes it.
local function store_change(change)
  local fields = {}
  for name, value in pairs(change.set) do
    fields[#fields + 1] = name
    fields[#fields + 1] = value
  end
  for name in pairs(change.closed) do
    change.delete[#change.delete + 1] = name
  end
  in_batches('HSET', state, fields)
  in_batches('HDEL', state, change.delete)
end
"""
)

# Stores and logs a change, if the state is still the version that it builds on. If not, and ARGV[5]
# is 1, the author is given the next turn, so that a busier node cannot keep it from committing.
COMMIT = (
    PRELUDE
    + """
local author, body, limit = ARGV[2], ARGV[3], tonumber(ARGV[4])
local change = cjson.decode(body)
if unsettled_at(false) then return 'unsettled' end
local holder = redis.call('GET', turn)
if holder and holder ~= author then return 'wait' end
if (redis.call('HGET', state, 'version') or '') ~= change.parent then
  if ARGV[5] == '1' then redis.call('SET', turn, author, 'PX', 200) end
  return 'behind'
end
append('change', author, body, limit)
store_change(change)
in_batches('ZREM', inbox, change.admitted)
in_batches('ZREM', later, change.admitted)
if holder then redis.call('DEL', turn) end
return 'done'
"""
)

# Replaces the state with one node's copy, unless Redis has been unsettled anew or restored since.
# ARGV[4] is the time at which it was unsettled, and ARGV[5] a warning for the log.
RESTORE = (
    PRELUDE
    + """
local author, change = ARGV[2], cjson.decode(ARGV[3])
if unsettled_at(true) ~= ARGV[4] then return false end
local old = {'unsettled'}
for _, name in ipairs(redis.call('HKEYS', state)) do
  local kind = string.match(name, '^%a+:')
  if kind == 'slot:' or kind == 'run:' or kind == 'job:' then old[#old + 1] = name end
end
append('restored', author, ARGV[5], math.huge)
in_batches('HDEL', state, old)
store_change(change)
keep_alive()
return newest()
"""
)

# Unsettles Redis if its state is still at version ARGV[2], which a node found to be behind its own.
UNSETTLE = (
    PRELUDE
    + """
if (redis.call('HGET', state, 'version') or '') == ARGV[2] then
  redis.call('HSETNX', state, 'unsettled', string.format('%.3f', now()))
end
"""
)

GIVE_UP_TURN = PRELUDE + "if redis.call('GET', turn) == ARGV[2] then redis.call('DEL', turn) end"

# Takes an entry's kind, author and body, and the log's limit.
APPEND = PRELUDE + "append(ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]))"

# Trims the log to ARGV[2] bytes. This works even on a full Redis, which allows XTRIM, and then
# allows any later write in the same script.
TRIM = PRELUDE + "trim(tonumber(ARGV[2]))"

# Logs output only if room can be made without dropping an entry of the last `lease` seconds.
SHARE_OUTPUT = (
    PRELUDE
    + """
local author, body, limit, lease = ARGV[2], ARGV[3], tonumber(ARGV[4]), tonumber(ARGV[5])
local for_the_rest = limit * BULK_SHARE - weight(body)
if for_the_rest >= 0 and trim(for_the_rest, now() - lease) then
  append('output', author, body, limit)
end
"""
)

# Stores a node's heartbeat, which renews the lease of the node and of all its runs. With an empty
# report, the heartbeat is deleted instead. With an empty token too, nothing is written. ARGV[4]
# asks to keep the keys from expiring. `Store.beat` reads the reply.
BEAT = (
    PRELUDE
    + """
local token, report = ARGV[2], ARGV[3]
local unsettled = report ~= '' and unsettled_at(true) or ''
local time = now()
if report ~= '' then
  local stamped = string.format('%.3f %s', time, report)
  if redis.call('HSET', nodes, token, stamped) == 1 or ARGV[4] == '1' then keep_alive() end
elseif token ~= '' then
  redis.call('HDEL', nodes, token)
end
local members = redis.call('HGETALL', nodes)
local dead = {}
for index = 1, #members, 2 do
  local beat = tonumber(string.match(members[index + 1], '^%S+'))
  if token ~= '' and time - beat > 3600 then dead[#dead + 1] = {members[index], beat} end
end
-- Every beat carries the dead, so those of over an hour ago are kept only up to a number.
table.sort(dead, function(a, b) return a[2] > b[2] end)
for rank, node in ipairs(dead) do
  if rank > 100 or time - node[2] > 86400 then redis.call('HDEL', nodes, node[1]) end
end
local first_later = redis.call('ZRANGE', later, 0, 0, 'WITHSCORES')[2]
local waiting = first_later and redis.call('ZCARD', later) or 0
local version = redis.call('HGET', state, 'version') or ''
local ready = redis.call('ZCARD', inbox)
return {tostring(time), members, version, ready, waiting, first_later or '', unsettled}
"""
)

# Makes delayed tasks ready, and says when the next is due.
PROMOTE = (
    PRELUDE
    + """
local due = redis.call('ZRANGEBYSCORE', later, '-inf', ARGV[2], 'LIMIT', 0, 5000)
for _, task in ipairs(due) do
  redis.call('ZADD', inbox, 0, task)
  redis.call('ZREM', later, task)
end
if #due > 0 then keep_alive() end
return redis.call('ZRANGE', later, 0, 0, 'WITHSCORES')[2]
"""
)

# Returns the state and the log's end. For a node (ARGV[2]), it first looks for lost writes.
SNAPSHOT = (
    PRELUDE
    + """
if ARGV[2] == '1' then unsettled_at(true) end
return {redis.call('HGETALL', state), newest()}
"""
)

# Adds tasks, given as scores and members for ZADD, unless more than ARGV[4] would then be waiting.
# They are logged as well, so that the nodes' journals have them should Redis lose them.
SUBMIT = (
    PRELUDE
    + """
local ready, delayed = cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local waiting = redis.call('ZCARD', inbox) + redis.call('ZCARD', later)
if waiting + (#ready + #delayed) / 2 > tonumber(ARGV[4]) then return 0 end
in_batches('ZADD', inbox, ready)
in_batches('ZADD', later, delayed)
local body, limit = '[' .. ARGV[2] .. ',' .. ARGV[3] .. ']', tonumber(ARGV[5])
if #body < limit * BULK_SHARE then append('tasks', '', body, limit) end
keep_alive()
return 1
"""
)

# Adds lost tasks again, but not once another node has restored the state: they may have run by now.
PUT_BACK = (
    PRELUDE
    + """
if redis.call('HGET', state, 'unsettled') ~= ARGV[2] then return end
in_batches('ZADD', inbox, cjson.decode(ARGV[3]))
in_batches('ZADD', later, cjson.decode(ARGV[4]))
"""
)

REPLY = "redis.call('RPUSH', KEYS[1], ARGV[2]) redis.call('EXPIRE', KEYS[1], 60)"
