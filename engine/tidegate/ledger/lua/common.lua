-- Opens every script on a run. The scripts know nothing of plans, never decode an entry, and are safe to run twice.
--
-- KEYS     the run's log, its board and its shard's due set; then each script's own
-- ARGV     the script's settings, as JSON; an entry; the start of the last line that the caller has read
--
-- The board's fields:
--   fence        how many entries a decision must have read: all, up to the last that could change one
--   s:<step>     the step's slot: "<wave> <release>" when open, with " <nonce> <position> <deadline>" once claimed
--   w:<wave>     how many slots of the wave are left; the chord's join
--   e:<digest>   the step that last claimed an effect with this tool and these arguments, in a model's run
--   judged       how many entries the gate must have read: all, up to the last claim that rested on the history
--   n:<step>     why a worker passed the step by
--   h:<message>  "sent", or how often the webhook has tried
--   status, end  the last decision's status, and the position of the one that ended the run
--   started      the run's score in the indexes
--   pruned       what is remembered of a run whose log was archived
--   again        see write_again
--   note         why the run was set aside

local log, board, due = KEYS[1], KEYS[2], KEYS[3]

local function append(entry, at)
  return redis.call('RPUSH', log, (at or stamp) .. ' ' .. entry)
end

-- A length proves nothing, because after a failover a log can regrow to the same one.
local function continues()
  local seen, tip = given.seen, ARGV[3]
  if seen == 0 then return true end
  local line = redis.call('LINDEX', log, seen - 1)
  return line and string.sub(line, 1, #tip) == tip
end

local function tail(seen)
  local length, lines, bytes = redis.call('LLEN', log), {}, 0
  while seen + #lines < length and #lines < given.page and bytes < 8388608 do
    local from = seen + #lines
    for _, line in ipairs(redis.call('LRANGE', log, from, from + 15)) do
      lines[#lines + 1] = line
      bytes = bytes + #line
    end
  end
  return lines, length
end

-- Returns the time, the log's length and the next entries; or a length of -1 if the caller's history is not this one.
local function read()
  if not continues() then return {micros, -1, {}} end
  local lines, length = tail(given.seen)
  return {micros, length, lines}
end

-- Returns the position at which an earlier run of the script appended its entry, if it did.
local function recorded(from)
  for first = from, redis.call('LLEN', log) - 1, 200 do
    for index, line in ipairs(redis.call('LRANGE', log, first, first + 199)) do
      if #line > #ARGV[2] and string.sub(line, -#ARGV[2]) == ARGV[2] then return first + index - 1 end
    end
  end
  return false
end

local function slot_of(step)
  local slot = redis.call('HGET', board, 's:' .. step)
  if not slot then return nil end
  local wave, release, nonce, position, deadline = string.match(slot, '^(%S+) (%S+) ?(%S*) ?(%S*) ?(%S*)$')
  return {wave = wave, release = release, nonce = nonce ~= '' and nonce, position = position, deadline = deadline}
end

-- Returns whether that was the wave's last slot.
local function close(step, slot)
  redis.call('HDEL', board, 's:' .. step, 'n:' .. step)
  if redis.call('HINCRBY', board, 'w:' .. slot.wave, -1) > 0 then return false end
  redis.call('HDEL', board, 'w:' .. slot.wave)
  return true
end

local function next_open(todo)
  while true do
    local step = redis.call('LPOP', todo)
    local slot = step and slot_of(step)
    if not step or (slot and not slot.nonce) then return step end
  end
end

-- WAIT covers only its connection's writes, so a script that finds its work done must still write something.
local function write_again()
  redis.call('HSET', board, 'again', stamp)
end

-- Whoever wrote may die before it advances the run or sends a hint.
local function watch()
  redis.call('ZADD', due, 'LT', now + given.watch, given.member)
end

-- Wakes those who wait for a call. Its id is the log's length, so a reader who is behind does not block. That id may
-- have been used already, which is no error here.
local function stir(key)
  redis.pcall('XADD', key, 'MAXLEN', 1, redis.call('LLEN', log) .. '-0', 'stirred', 1)
  redis.call('EXPIRE', key, 5)
end
