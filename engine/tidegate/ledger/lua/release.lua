-- Takes back a permit, if one is given, and returns the hints of those in line whose turn has come.
-- A hint that is lost from here is sent again like any other, and its step rejoins the line.

if given.permit then
  redis.call('ZREM', permits, given.permit)
  redis.call('HDEL', held, given.permit)
end
local count, turn = room()
if given.permit then count = math.min(count, 1) end

local called = {}
if count > 0 then
  called = redis.call('ZRANGE', line, 0, count - 1)
  redis.call('ZREMRANGEBYRANK', line, 0, count - 1)
end
if redis.call('EXISTS', line) == 1 then
  redis.call('ZADD', due, math.max(now + 50, math.floor((turn - NEAR_US) / 1000)), given.name)
else
  redis.call('DEL', places)
  redis.call('ZREM', due, given.name)
end
return called
