-- Begins an attempt at a step whose slot is open. Returns the claim's position and the milliseconds left, or nothing;
-- or, for an effect that a model proposed, the step that has already claimed the same one; or word that the gate must
-- judge again, so that two calls cannot both spend the last of a budget. If asked, it also returns the start of the
-- line before the claim and the time, which is all that its worker lacks to verify the claim without a read.
--
-- KEYS[4] the worker's held claims

local slot = slot_of(given.step)
if not slot or slot.release ~= given.release then
  -- Judged lost before its worker heard that it had claimed. With no time left, the worker reports that it did nothing.
  -- The held claims of a worker that was taken for dead are gone, so one that has had to ask again is told by the log.
  local claimed = redis.call('HEXISTS', KEYS[4], given.nonce) == 1 or (given.since and recorded(given.since))
  return claimed and {0, 0} or false
end

local position, deadline, tip
if slot.nonce then
  if slot.nonce ~= given.nonce then return false end
  -- The reply was lost. The same nonce succeeds again, and writes again so that waiting for replicas covers it.
  position, deadline = tonumber(slot.position), tonumber(slot.deadline)
else
  if given.before and now >= given.before then return false end
  local overtaken = given.seen and (tonumber(redis.call('HGET', board, 'judged') or 0) > given.seen or not continues())
  if overtaken or (given.stale and now > given.stale) then return {0, 0, false, 1} end
  if given.identity then
    local twin = redis.call('HGET', board, 'e:' .. given.identity)
    if twin and twin ~= given.step and twin ~= given.supersedes then return {0, 0, twin} end
    redis.call('HSET', board, 'e:' .. given.identity, given.step)
  end
  tip = given.tip and string.sub(redis.call('LINDEX', log, -1), 1, given.tip)
  position, deadline = append(ARGV[2]) - 1, now + given.timeout
  if given.seen then redis.call('HSET', board, 'judged', position + 1) end
end
local claimed = string.format('%s %s %s %d %.0f', slot.wave, slot.release, given.nonce, position, deadline)
redis.call('HSET', board, 's:' .. given.step, claimed)
redis.call('HSET', KEYS[4], given.nonce, given.member)
return {position, deadline - now, false, 0, tip or false, micros}
