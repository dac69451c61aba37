-- Opens the scripts on one limiter: a tool's rate and concurrency, for one value of its label.
--
-- KEYS[1]  hash  interval (µs between calls, or 0), concurrency (or 0), next (µs; the first free turn)
-- KEYS[2]  zset  permit → when it lapses
-- KEYS[3]  zset  the line: a waiting step's hint → its place
-- KEYS[4]  zset  run → the last place that it was given
-- KEYS[5]  zset  of all limiters: limiter → when its line is next looked at
-- KEYS[6]  hash  one worker's permits: permit → limiter

local limiter, permits, line, places, due, held = unpack(KEYS)
local now_us = tonumber(stamp)
-- A turn this near is slept for. It spans the continuation service's pause, so a high rate is still reached.
local NEAR_US = 150000

local function number(value) return string.format('%.0f', value) end

-- Returns how many calls may begin soon, and when the first may.
local function room()
  local interval, concurrency, turn = unpack(redis.call('HMGET', limiter, 'interval', 'concurrency', 'next'))
  interval, concurrency, turn = tonumber(interval or 0), tonumber(concurrency or 0), math.max(tonumber(turn or 0), now_us)
  local count = 1000
  if interval > 0 then count = math.min(count, math.floor((now_us + NEAR_US - turn) / interval) + 1) end
  if concurrency > 0 then
    redis.call('ZREMRANGEBYSCORE', permits, '-inf', now)
    count = math.min(count, concurrency - redis.call('ZCARD', permits))
  end
  return count, turn
end

