-- Opens every script: its settings, and the time.

local given = cjson.decode(ARGV[1])

-- A test gives the time. Otherwise it is Redis's, and never a host's.
local stamp = given.stamp
if not stamp then
  local time = redis.call('TIME')
  stamp = time[1] .. string.format('%06d', time[2])
end
local micros, now = tonumber(stamp), tonumber(string.sub(stamp, 1, -4))

-- An idle continuation service looks seldom, so it is told of anything that falls due within the second.
local function wake() redis.call('PUBLISH', 'tg1:sooner', '') end

