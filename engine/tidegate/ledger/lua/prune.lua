-- Frees a run that has been archived, and leaves a tombstone that keeps its id taken. Returns whether it did.
--
-- KEYS[4] the app's runs

if redis.call('HEXISTS', board, 'pruned') == 1 then
  write_again()
  return 1
end
if redis.call('LLEN', log) ~= given.seen or not continues() then return 0 end
redis.call('UNLINK', log, board)
redis.call('HSET', board, 'fence', 1, 'pruned', ARGV[2])
for _, index in ipairs(given.indexes) do redis.call('ZREM', KEYS[4] .. index, given.id) end
redis.call('ZREM', due, given.member)
return 1
