-- Appends a receipt and closes its slot. Returns whether the wave closed, whether the receipt was anything but a
-- timely success that stands as it was drafted, and either the wave's next step or how many are untaken. A caller that
-- will run the chord's body says how far it has read, and is spared a trip for the rest.
--
-- KEYS[4..6] the worker's held claims, the todo list and, in an agent's run, the stir

local function still_claimed()
  local line = redis.call('LINDEX', log, given.position)
  return line and string.find(line, given.nonce, 1, true)
end

-- A worker that has run ahead has already hashed its line, time and all. The line gets that time only where the worker
-- put it, so that its start still names one history, and only if this clock agrees.
local function time_of_line()
  local at = given.drafted
  if not at then return stamp, false end
  if at <= micros and micros - at <= given.leeway and redis.call('LLEN', log) == given.seen and continues() then
    return string.format('%.0f', at), true
  end
  return at == micros and string.format('%.0f', at + 1) or stamp, false
end

local slot = slot_of(given.step)
local at, fits = time_of_line()
local closed, eventful = false, true
if slot and slot.release == given.release and slot.nonce == given.nonce then
  local length = append(ARGV[2], at)
  closed, eventful = close(given.step, slot), not given.success
  -- A timely success contradicts no release, so a wide wave does not keep decisions from landing.
  if eventful then redis.call('HSET', board, 'fence', length) end
  watch()
elseif given.nonce and (given.effect or still_claimed()) and redis.call('HEXISTS', board, 'pruned') == 0 then
  -- Late, or a second run of this script. An effect's receipt is kept even where a restore lost its claim.
  if recorded(given.position) then
    write_again()
  else
    redis.call('HSET', board, 'fence', append(ARGV[2], at))
    if given.happened and slot and not slot.nonce then close(given.step, slot) end
  end
  watch()
end
if given.nonce then redis.call('HDEL', KEYS[4], given.nonce) end
if KEYS[6] then stir(KEYS[6]) end

local page = closed and given.seen and not given.drafted and read()
local following = given.take and next_open(KEYS[5])
local untaken = given.take and 0 or redis.call('LLEN', KEYS[5])
return {closed and 1 or 0, (eventful or (given.drafted and not fits)) and 1 or 0, following, untaken, page}
