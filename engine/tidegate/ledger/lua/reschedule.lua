-- Sets when the continuation service next looks at a run: given.at, or never.
-- If an entry came since the service read the run, the look may only come sooner.

local unchanged = redis.call('LLEN', log) == given.seen and continues()
if given.at and unchanged and not given.sooner then
  redis.call('ZADD', due, given.at, given.member)
elseif given.at then
  redis.call('ZADD', due, 'XX', 'LT', given.at, given.member)
  if given.sooner then wake() end
elseif unchanged then
  redis.call('ZREM', due, given.member)
end
