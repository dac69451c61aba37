-- Appends a start, an input or a decision, if nothing that could change it came since its author last read.
-- Returns what read.lua does, and the entry's position or -1. A second run finds its own entry in the way.
--
-- KEYS[4..6] the bell, the app's runs and the shard's apps; KEYS[7..] a todo list for each of given.todo

if not continues() then return {now, -1, {}, -1} end
local length = redis.call('LLEN', log)
local fence = given.strict and length or tonumber(redis.call('HGET', board, 'fence') or 0)
if fence > given.seen then
  if given.seen == 0 then write_again() end
  return {now, length, (tail(given.seen)), -1}
end

length = append(ARGV[2])
redis.call('HSET', board, 'fence', length)
if length == 1 then
  redis.call('ZADD', KEYS[5], now, given.id)
  redis.call('SADD', KEYS[6], given.app)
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
    if number > todo.kept then redis.call('RPUSH', KEYS[6 + index], step) end
  end
  -- A withdrawn step stays listed, and the continuation service writes a list again if it is still needed.
  if #todo.steps > todo.kept then redis.call('EXPIRE', KEYS[6 + index], given.ttl) end
  opened = opened + #todo.steps
end
if opened > 0 then redis.call('HSET', board, 'w:' .. given.wave, opened) end

if given.ended then
  redis.call('DEL', board)
  redis.call('HSET', board, 'fence', length, 'status', given.status, 'end', length - 1)
  redis.call('ZREM', due, given.member)
  redis.call('XADD', KEYS[4], 'MAXLEN', 1, '*', 'ended', 1)
  redis.call('EXPIRE', KEYS[4], 5)
else
  if given.status then redis.call('HSET', board, 'status', given.status) end
  watch()
end
return {now, length, (tail(given.seen)), length - 1}
