-- Returns whether the log still holds what the caller has read, and writes, so that waiting for replicas covers that.

if not continues() then return 0 end
write_again()
return 1
