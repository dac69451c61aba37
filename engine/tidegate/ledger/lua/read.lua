-- Returns the time, the log's length and the next entries; or a length of -1 if the caller's history is not this one.

if not continues() then return {now, -1, {}} end
local lines, length = tail(given.seen)
return {now, length, lines}
