-- Gives a call its turn, and returns the microseconds until then; or puts it in line, and returns nothing.

redis.call('HSET', limiter, 'interval', number(given.interval), 'concurrency', given.concurrency)
redis.call('PEXPIRE', limiter, number(given.interval / 1000 + 86400000))
-- A second run of this script takes a second turn, which is wasteful but safe, and no second permit.
redis.call('ZREM', permits, given.permit)

local count, turn = room()
if count < 1 or (not given.called and redis.call('EXISTS', line) == 1) then
  if not redis.call('ZSCORE', line, ARGV[2]) then
    -- Runs take turns: a run's step goes after that run's last, and not after every other run's.
    local front = tonumber(redis.call('ZRANGE', line, 0, 0, 'WITHSCORES')[2] or 0)
    local place = front
    if not given.called then
      place = math.max(front, tonumber(redis.call('ZSCORE', places, given.run) or 0)) + 1
      redis.call('ZADD', places, place, given.run)
    end
    redis.call('ZADD', line, place, ARGV[2])
    redis.call('ZREMRANGEBYSCORE', places, '-inf', front)
  end
  if redis.call('ZADD', due, 'NX', now, given.name) == 1 then wake() end
  return false
end

redis.call('ZREM', line, ARGV[2])
redis.call('HSET', limiter, 'next', number(turn + given.interval))
if given.concurrency > 0 then
  redis.call('ZADD', permits, now + given.lasts, given.permit)
  redis.call('HSET', held, given.permit, given.name)
end
return turn - now_us
