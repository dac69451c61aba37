-- Appends a start, an input or a decision, if nothing that could change it came since its author last read.
-- Returns what read.lua does, but for the entry itself, and its position or -1. A second run finds its own entry in
-- the way.
--
-- KEYS[4..7] the bell, the app's runs, the shard's apps and the stir; KEYS[8..] a todo list for each of given.todo
-- The indexes by status and by label are named after the app's runs, and share its hash tag.

if not continues() then return {micros, -1, {}, -1} end
local length = redis.call('LLEN', log)
local fence, status, started = unpack(redis.call('HMGET', board, 'fence', 'status', 'started'))
if math.max(tonumber(fence or 0), given.strict and length or 0) > given.seen then
  if given.seen == 0 then write_again() end
  return {micros, length, (tail(given.seen)), -1}
end

local lines = length > given.seen and tail(given.seen) or {}
length = append(ARGV[2])
redis.call('HSET', board, 'fence', length)
if length == 1 then
  started = stamp
  redis.call('HSET', board, 'started', started)
  redis.call('SADD', KEYS[6], given.app)
  for _, index in ipairs(given.indexes) do redis.call('ZADD', KEYS[5] .. index, started, given.id) end
end
if given.status and given.status ~= status then
  if status then redis.call('ZREM', KEYS[5] .. ':' .. status, given.id) end
  redis.call('ZADD', KEYS[5] .. ':' .. given.status, started or stamp, given.id)
  redis.call('HSET', board, 'status', given.status)
end

for _, closing in ipairs(given.close or {}) do
  local step, nonce = closing[1], closing[2]
  local slot = slot_of(step)
  if slot and slot.nonce == nonce then close(step, slot) end
end

local opened = 0
for index, todo in ipairs(given.todo or {}) do
  for number, step in ipairs(todo.steps) do
    redis.call('HSET', board, 's:' .. step, given.wave .. ' ' .. given.release)
    if number > todo.kept then redis.call('RPUSH', KEYS[7 + index], step) end
  end
  -- A withdrawn step stays listed, and the continuation service writes a list again if it is still needed.
  if #todo.steps > todo.kept then redis.call('EXPIRE', KEYS[7 + index], given.ttl) end
  opened = opened + #todo.steps
end
if opened > 0 then redis.call('HSET', board, 'w:' .. given.wave, opened) end

if given.stir then stir(KEYS[7]) end
if given.ended then
  redis.call('HSET', board, 'end', length - 1)
  redis.call('XADD', KEYS[4], 'MAXLEN', 1, '*', 'ended', 1)
  redis.call('EXPIRE', KEYS[4], 5)
elseif given.resumed then
  redis.call('HDEL', board, 'end')
  redis.call('DEL', KEYS[4])
end
-- A child stays due until its parent has heard of its end.
if given.ended and not given.child then redis.call('ZREM', due, given.member) else watch() end
return {micros, length, lines, length - 1}
