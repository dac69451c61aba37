-- Returns the line that ended the run, if one has; an empty one if the run was pruned.

local position, pruned = unpack(redis.call('HMGET', board, 'end', 'pruned'))
return (pruned and '') or (position and redis.call('LINDEX', log, position))
