-- Returns the line that ended the run, if one has.

local position = redis.call('HGET', board, 'end')
return position and redis.call('LINDEX', log, position)
