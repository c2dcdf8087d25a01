"""The steps that must be atomic. They hold no policy: the core decides, and these only store."""

# Every script gets the same keys, and the keys' lifetime in seconds as ARGV[1].
_PRELUDE = """
local state, log, nodes, inbox, later, turn = unpack(KEYS)
local lifetime = ARGV[1]

local function now()
  local time = redis.call('TIME')
  return time[1] + time[2] / 1e6
end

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

-- An entry is {kind, author, body}. The log is trimmed by bytes, oldest first.
local function append(kind, author, body, limit)
  redis.call('XADD', log, '*', 'kind', kind, 'by', author, 'body', body)
  local size = redis.call('HINCRBY', state, 'log_bytes', #body + 100)
  if size == #body + 100 then keep_alive() end
  if size <= limit then return end
  local length = redis.call('XLEN', log)
  while size > limit * 0.95 and length > 1 do
    local oldest = redis.call('XRANGE', log, '-', '+', 'COUNT', math.min(20, length - 1))
    for _, entry in ipairs(oldest) do
      size, length = size - #entry[2][6] - 100, length - 1
    end
    redis.call('XTRIM', log, 'MAXLEN', length)
  end
  redis.call('HSET', state, 'log_bytes', math.max(size, 1))
end
"""

# Claims, enqueues, takes and ends, all at once, if nothing has changed since the node last looked.
# A node that loses is given the next turn, so that a busy one cannot starve it.
COMMIT = (
    _PRELUDE
    + """
local author, body, limit = ARGV[2], ARGV[3], tonumber(ARGV[4])
local change = cjson.decode(body)
local holder = redis.call('GET', turn)
if holder and holder ~= author then return 'wait' end
if (redis.call('HGET', state, 'version') or '') ~= change.parent then
  if ARGV[5] == '1' then redis.call('SET', turn, author, 'PX', 200) end
  return 'behind'
end
append('change', author, body, limit)
in_batches('HSET', state, change.set)
in_batches('HDEL', state, change.delete)
in_batches('ZREM', inbox, change.admitted)
in_batches('ZREM', later, change.admitted)
if holder then redis.call('DEL', turn) end
return 'done'
"""
)

GIVE_UP_TURN = _PRELUDE + "if redis.call('GET', turn) == ARGV[2] then redis.call('DEL', turn) end"

APPEND = _PRELUDE + "append(ARGV[2], ARGV[3], ARGV[4], tonumber(ARGV[5]))"

# Renews this node's lease, and with it those of all its runs. An empty report gives it up.
BEAT = (
    _PRELUDE
    + """
local token, report, time = ARGV[2], ARGV[3], now()
if report ~= '' then
  local stamped = string.format('%.3f %s', time, report)
  if redis.call('HSET', nodes, token, stamped) == 1 or ARGV[4] == '1' then keep_alive() end
elseif token ~= '' then
  redis.call('HDEL', nodes, token)
end
local members = redis.call('HGETALL', nodes)
for index = 1, #members, 2 do
  local beat = tonumber(string.match(members[index + 1], '^%S+'))
  if token ~= '' and time - beat > 3600 then redis.call('HDEL', nodes, members[index]) end
end
local first_later = redis.call('ZRANGE', later, 0, 0, 'WITHSCORES')[2]
if first_later and tonumber(first_later) <= time then
  for _, task in ipairs(redis.call('ZRANGEBYSCORE', later, '-inf', time, 'LIMIT', 0, 5000)) do
    redis.call('ZADD', inbox, 0, task)
    redis.call('ZREM', later, task)
  end
  keep_alive()
end
local waiting = first_later and redis.call('ZCARD', later) or 0
local version = redis.call('HGET', state, 'version') or ''
return {tostring(time), members, version, redis.call('ZCARD', inbox), waiting}
"""
)

SNAPSHOT = (
    _PRELUDE
    + """
local newest = redis.call('XREVRANGE', log, '+', '-', 'COUNT', 1)[1]
return {redis.call('HGETALL', state), newest and newest[1] or '0-0'}
"""
)

SUBMIT = (
    _PRELUDE
    + """
local ready, delayed = cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local waiting = redis.call('ZCARD', inbox) + redis.call('ZCARD', later)
if waiting + (#ready + #delayed) / 2 > tonumber(ARGV[4]) then return 0 end
in_batches('ZADD', inbox, ready)
in_batches('ZADD', later, delayed)
keep_alive()
return 1
"""
)
