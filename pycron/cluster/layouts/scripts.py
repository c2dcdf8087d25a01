"""The Lua scripts of an upgrade. Redis runs each one atomically.

A layout is one release's format for the keys. Each has a `state` hash, a `log` stream, the `nodes`'
heartbeats, and the one-off tasks that are due (`inbox`) or not yet due (`later`).
"""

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

-- Returns the id of a log's last entry.
local function end_of(key)
  local last = redis.call('XREVRANGE', key, '+', '-', 'COUNT', 1)[1]
  return last and last[1] or '0-0'
end

-- Returns how far the upgrade has got, as the value of a `Stage`.
local function stage()
  -- If Redis loses writes and is back in the middle of an import, the nodes restore their state.
  -- That changes the version, and so ends the import.
  if redis.call('HGET', state, 'importing') == version_of(state) then return 'moving' end
  if version_of(state) ~= '' then return 'done' end
  for _, layout in ipairs(layouts) do
    if not is_marked(layout.state) then return 'old' end
  end
  return 'done'
end

-- Returns a text that changes with any old node's heartbeat or commit, and with the server.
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

# Returns the stage, the time, the server's id, the fingerprint, a list of the old layouts that are
# not yet emptied, and the waiting nodes. A layout is listed as its number, its nodes, the end of
# its log and its count of tasks.
SURVEY = (
    _PRELUDE
    + """
local current, found = stage(), {}
if current == 'done' then return {current, tostring(now()), '', '', found, {}} end
for number, layout in ipairs(layouts) do
  if not is_marked(layout.log) then
    local members = current == 'old' and redis.call('HGETALL', layout.nodes) or {}
    local tasks = redis.call('ZCARD', layout.inbox) + redis.call('ZCARD', layout.later)
    found[#found + 1] = {number, members, end_of(layout.log), tasks}
  end
end
local waiters = redis.call('HGETALL', waiting)
return {current, tostring(now()), server_id(), fingerprint(), found, waiters}
"""
)

# Takes the numbers of old layouts, and returns each one's state and its log's end. They are read
# in one step, since a state that is ahead of its log looks like a log that has been trimmed.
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

# Stores a waiting node's heartbeat, which only readers look at. An empty report removes it.
REPORT_WAITING = (
    _PRELUDE
    + """
local token, report = ARGV[2], ARGV[3]
if report == '' then return redis.call('HDEL', waiting, token) end
redis.call('HSET', waiting, token, string.format('%.3f %s', now(), report))
redis.call('EXPIRE', waiting, 60)
"""
)

# Stops old nodes and stores their state, unless one of them or another importer has written since
# the survey. This script and the next three delete before they add, so that they work on a full
# Redis: it refuses a script's additions only if the script has written nothing yet.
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

# Moves entries from the old logs to today's.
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

# Moves tasks from one old layout's queue. Takes each one's old text, due time and new text.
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

# Ends the import, and marks the old logs to say that nothing is left to move.
FINISH_IMPORT = (
    _PRELUDE
    + """
if stage() ~= 'moving' then return end
redis.call('HDEL', state, 'importing')
redis.call('DEL', waiting)
for _, layout in ipairs(layouts) do mark(layout.log) end
"""
)

# Writes the marks again, since they expire and Redis may lose them.
RENEW_MARKS = (
    _PRELUDE
    + """
for _, layout in ipairs(layouts) do
  mark(layout.state)
  mark(layout.log)
end
"""
)
