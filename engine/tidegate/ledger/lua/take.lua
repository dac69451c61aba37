-- Hands a chord's header task the next steps of its wave and, if asked, the decision that released them.
-- Taking is no claim: it only keeps header tasks from going for the same step.
--
-- KEYS[4..5] the todo list, and the shard's served times

if given.sent and given.sent <= now and given.sent > tonumber(redis.call('HGET', KEYS[5], given.queue) or 0) then
  redis.call('HSET', KEYS[5], given.queue, given.sent)
end
local steps = {}
if given.step then
  local slot = slot_of(given.step)
  if slot and not slot.nonce then steps[1] = given.step end
end
while #steps < given.count do
  local step = next_open(KEYS[4])
  if not step then break end
  steps[#steps + 1] = step
end
local wanted = #steps > 0 and given.position and slot_of(steps[1]).release ~= given.known
return {steps, wanted and redis.call('LINDEX', log, given.position) or false}
