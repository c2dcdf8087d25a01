"""The atomic steps of an upgrade."""

from pycron.cluster import scripts

# Each script gets today's keys, and then these of each old layout, oldest layout first.
KEYS = (*scripts.KEYS, "waiting")
OLD_KEYS = ("state", "log", "nodes", "inbox", "later")

_PRELUDE = (
    scripts.PRELUDE
    + f"""
local waiting = KEYS[{len(KEYS)}]
local layouts = {{}}
for first = {len(KEYS) + 1}, #KEYS, {len(OLD_KEYS)} do
  local layout = {{}}
  layout.state, layout.log, layout.nodes, layout.inbox, layout.later = unpack(KEYS, first)
  layouts[#layouts + 1] = layout
end
"""
    + """
-- The mark is a text where old nodes expect a hash or a stream, so Redis refuses their commands.
-- In the state, it stops every commit. In the log, it also says that nothing is left to move.
local function mark(key)
  redis.call('SET', key, 'a later pycron has taken over this cluster', 'EX', lifetime)
end
local function is_marked(key) return type(redis.pcall('GET', key)) == 'string' end

local function version_of(key) return redis.call('HGET', key, 'version') or '' end

local function end_of(key)
  local last = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
  return last and last[1] or '0-0'
end

local function stage()
  -- Should Redis go back to the middle of an import, the nodes' restoration ends that import.
  if redis.call('HGET', state, 'importing') == version_of(state) then return 'moving' end
  if version_of(state) ~= '' then return 'done' end
  for _, layout in ipairs(layouts) do
    if not is_marked(layout.state) then return 'old' end
  end
  return 'done'
end

-- It changes with any old node's heartbeat or commit, and with the server.
local function fingerprint()
  local parts = {server_id()}
  for _, layout in ipairs(layouts) do
    if not is_marked(layout.state) then
      parts[#parts + 1] = {version_of(layout.state), redis.call('HGETALL', layout.nodes)}
    end
  end
  return cjson.encode(parts)
end
"""
)

# For each old layout that has not been emptied: its place, nodes, log's end and number of tasks.
SURVEY = (
    _PRELUDE
    + """
local current, found = stage(), {}
if current == 'done' then return {current, tostring(now()), '', '', found, {}} end
for place, layout in ipairs(layouts) do
  if not is_marked(layout.log) then
    local members = current == 'old' and redis.call('HGETALL', layout.nodes) or {}
    local tasks = redis.call('ZCARD', layout.inbox) + redis.call('ZCARD', layout.later)
    found[#found + 1] = {place, members, end_of(layout.log), tasks}
  end
end
local waiters = redis.call('HGETALL', waiting)
return {current, tostring(now()), server_id(), fingerprint(), found, waiters}
"""
)

# Takes the places of old layouts, and returns each one's state and its log's end. They are read in
# one step, since a state that is ahead of its log looks like a log that has been trimmed.
SNAPSHOT = (
    _PRELUDE
    + """
local found = {}
for index = 2, #ARGV do
  local layout = layouts[tonumber(ARGV[index])]
  found[#found + 1] = {redis.call('HGETALL', layout.state), end_of(layout.log)}
end
return found
"""
)

# A waiting node's heartbeat, which only readers look at. An empty report is its goodbye.
REPORT_WAITING = (
    _PRELUDE
    + """
local token, report = ARGV[2], ARGV[3]
if report == '' then return redis.call('HDEL', waiting, token) end
redis.call('HSET', waiting, token, string.format('%.3f %s', now(), report))
redis.call('EXPIRE', waiting, 60)
"""
)

# Stops old nodes and stores their state, unless one of them or another importer has stirred since
# the survey. This script and the next three delete before they add, which a full Redis allows.
IMPORT_STATE = (
    _PRELUDE
    + """
local surveyed, change, server = ARGV[2], cjson.decode(ARGV[3]), ARGV[4]
if stage() ~= 'old' or fingerprint() ~= surveyed then return false end
for _, layout in ipairs(layouts) do
  redis.call('DEL', layout.state, layout.nodes)
  mark(layout.state)
end
if change.set.version ~= '' then
  store_change(change)
  redis.call('HSET', state, 'server', server)
end
redis.call('HSET', state, 'importing', change.set.version)
keep_alive()
return 1
"""
)

# Takes an id, a kind, an author and a body for each entry. One with no kind is only deleted.
# Entries keep their ids, so a journal that has read part of the old log goes on from there.
MOVE_HISTORY = (
    _PRELUDE
    + """
local function is_later(id, than)
  local time, sequence = string.match(id, '(%d+)-(%d+)')
  local other_time, other_sequence = string.match(than, '(%d+)-(%d+)')
  if time ~= other_time then return tonumber(time) > tonumber(other_time) end
  return tonumber(sequence) > tonumber(other_sequence)
end

if stage() ~= 'moving' then return end
local limit = tonumber(ARGV[2])
for first = 3, #ARGV, 4 do
  local id, kind, author, body = unpack(ARGV, first, first + 3)
  for _, layout in ipairs(layouts) do
    if not is_marked(layout.log) then redis.call('XDEL', layout.log, id) end
  end
  if kind ~= '' and is_later(id, newest()) then append(kind, author, body, limit, id) end
end
"""
)

# Takes the old text, the due time and today's text of each task of one old layout.
MOVE_TASKS = (
    _PRELUDE
    + """
if stage() ~= 'moving' then return end
local layout = layouts[tonumber(ARGV[2])]
for first = 3, #ARGV, 3 do
  local old, due, task = unpack(ARGV, first, first + 2)
  if redis.call('ZREM', layout.inbox, old) == 1 then redis.call('ZADD', inbox, 0, task) end
  if redis.call('ZREM', layout.later, old) == 1 then redis.call('ZADD', later, due, task) end
end
keep_alive()
"""
)

FINISH_IMPORT = (
    _PRELUDE
    + """
if stage() ~= 'moving' then return end
redis.call('HDEL', state, 'importing')
redis.call('DEL', waiting)
for _, layout in ipairs(layouts) do mark(layout.log) end
"""
)

RENEW_MARKS = (
    _PRELUDE
    + """
for _, layout in ipairs(layouts) do
  mark(layout.state)
  mark(layout.log)
end
"""
)
