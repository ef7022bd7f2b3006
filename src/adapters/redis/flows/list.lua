-- Moves items from the head of a list to the list of those held, and gives the held ones that the
-- batch does not have yet. So what an earlier run left there comes first.
local list, held = KEYS[1], KEYS[2]
local have, wanted = tonumber(ARGV[1]), tonumber(ARGV[2])

local function with_digests(items)
  for at, item in ipairs(items) do items[at] = {redis.sha1hex(item), item} end
  return items
end

if ARGV[3] == 'preview' then
  local items = redis.call('LRANGE', held, have, have + wanted - 1)
  if #items > 0 then return with_digests(items) end
  local first = have - redis.call('LLEN', held)
  return with_digests(redis.call('LRANGE', list, first, first + wanted - 1))
end

-- This changes nothing. But after one write a script may go on at a server that is out of memory,
-- which only taking items will free.
redis.call('LTRIM', held, 0, -1)

for _ = redis.call('LLEN', held) + 1, have + wanted do
  -- The push comes first: were it refused after the pop, the item would be lost.
  local item = redis.call('LINDEX', list, 0)
  if not item then break end
  redis.call('RPUSH', held, item)
  redis.call('LPOP', list)
end
return with_digests(redis.call('LRANGE', held, have, have + wanted - 1))
