"""The scripts that fit the shared log to the memory that Redis has left.

Past `maxmemory`, Redis refuses a script whose first write adds data. It allows XTRIM and XDEL, and
after either of them any write. So these free memory first, and only then keep their accounts.
"""

KEYS = ("state", "log", "room")
_PRELUDE = """
local state, log, room = unpack(KEYS)
local lifetime, most, lease = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local now = tonumber(redis.call('TIME')[1])
local function stored(key, field) return tonumber(redis.call('HGET', key, field) or 0) end
local size, bulk = stored(state, 'log_bytes'), stored(room, 'bulk')

-- A stream frees memory a block at a time, and only an entry this big has a block to itself.
local function is_bulk(kind, body) return kind == 'output' and #body >= 4096 end
local function weight(body) return #body + 100 end

-- What Redis would have free without the log, and its maxmemory. Nothing, if it does not say.
local function measure()
  local info = redis.pcall('INFO', 'memory')
  if type(info) ~= 'string' then return end
  local function figure(name) return tonumber(info:match('\\n' .. name .. ':(%d+)') or 0) end
  local total = figure('maxmemory')
  if total == 0 then return end
  local used = figure('used_memory') - figure('mem_not_counted_for_evict')
  local spare = total - math.max(used - size, 0)
  -- A cache is always full, and makes room by itself.
  if string.find(info, 'maxmemory_policy:allkeys') then spare = math.max(spare, total / 4) end
  return spare, total
end

-- The rest is for bursts, and for the copies that Redis makes for each reader.
local function share_of(spare)
  if spare then return math.min(most, spare / 4) end
  return now < stored(room, 'found_until') and stored(room, 'found') or most
end

local function order_of(id)
  return string.format('%020s%020s', string.match(id, '(%d+)-(%d+)'))
end

-- How far every live node has read, or nil with none.
local function read_by_all()
  local fields, least = redis.call('HGETALL', room), nil
  for index = 1, #fields, 2 do
    local time, id = string.match(fields[index + 1], '^(%d+) (.+)')
    if time and math.abs(now - time) > lease then
      redis.call('HDEL', room, fields[index])
    elseif time and (not least or order_of(id) < least) then
      least = order_of(id)
    end
  end
  return least
end

-- Oldest first. The log's last entry stays, as its position is the log's end.
local function drop_output(goal, spared)
  local at = redis.call('HGET', room, 'swept') or '-'
  while size > goal and bulk > spared do
    local page = redis.call('XRANGE', log, at, '+', 'COUNT', 10)
    if #page < 2 then break end
    for index = 1, #page - 1 do
      local id, kind, body = page[index][1], page[index][2][2], page[index][2][6]
      if size <= goal or bulk <= spared then break end
      if is_bulk(kind, body) then
        redis.call('XDEL', log, id)
        size, bulk = size - weight(body), bulk - weight(body)
      end
      at = page[index + 1][1]
    end
  end
  -- Commits trim the log too, and take output with them uncounted.
  if size > goal and bulk > spared then bulk = 0 end
  redis.pcall('HSET', room, 'swept', at)
end

local function drop_oldest(goal, through)
  local length = redis.call('XLEN', log)
  while size > goal and length > 1 do
    local before = length
    for _, entry in ipairs(redis.call('XRANGE', log, '-', '+', 'COUNT', 10)) do
      local kind, body = entry[2][2], entry[2][6]
      if size <= goal or length == 1 or (through and order_of(entry[1]) > through) then break end
      size, length = size - weight(body), length - 1
      if is_bulk(kind, body) then bulk = bulk - weight(body) end
    end
    if length == before then return end
    redis.call('XTRIM', log, 'MAXLEN', length)
  end
end

-- Commits that a live node has yet to read go last, and only if they alone are twice the limit.
local function fit(limit, incoming)
  local goal, before = limit - incoming, size
  if size <= goal then return end
  drop_output(goal, limit / 2 - incoming)
  drop_oldest(goal, read_by_all())
  drop_output(goal, 0)
  drop_oldest(2 * limit)
  if size == before then return end
  size, bulk = math.max(size, 1), math.max(bulk, 0)
  redis.call('HSET', state, 'log_bytes', size)
  redis.call('HSET', room, 'bulk', bulk)
end
"""

# Notes how far this node has read, trims the log, and returns its limit.
TIDY = (
    _PRELUDE
    + """
local token, position, least = ARGV[4], ARGV[5], tonumber(ARGV[6])
local spare = measure()
local limit = math.max(share_of(spare), least)
local noted = redis.pcall('HSET', room, 'read:' .. token, now .. ' ' .. position)
local is_refused = type(noted) == 'table'
if is_refused and not string.find(noted.err, 'OOM') then return noted end
if is_refused and not spare and size > least then
  -- This Redis hides its figures, so being full is the only measure of it.
  limit = math.max(math.floor(size / 4), least)
  fit(limit, 0)
  redis.pcall('HSET', room, 'found', limit, 'found_until', now + 3600)
else
  fit(limit, 0)
end
redis.call('EXPIRE', room, lifetime)
return math.floor(limit)
"""
)

SHARE_OUTPUT = (
    _PRELUDE
    + """
local author, body = ARGV[4], ARGV[5]
local limit = share_of(measure())
if weight(body) > limit / 2 then return end
fit(limit, weight(body))
if size + weight(body) > limit then return end
redis.call('XADD', log, '*', 'kind', 'output', 'by', author, 'body', body)
redis.call('HINCRBY', state, 'log_bytes', weight(body))
if is_bulk('output', body) then redis.call('HINCRBY', room, 'bulk', weight(body)) end
if size == 0 then
  for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, lifetime) end
end
"""
)

# Clears that many bytes for tasks, or else returns how many there are.
MAKE_ROOM = (
    _PRELUDE
    + """
local needed, least = tonumber(ARGV[4]), tonumber(ARGV[5])
local spare, total = measure()
if not spare then return end
local for_tasks = spare - math.min(total / 8, most)
if needed > for_tasks then return math.max(math.floor(for_tasks), 0) end
fit(math.max(share_of(spare - needed), least), 0)
"""
)
