-- Removes delivered items by their digests and not by position, so that two runs under one name
-- cannot remove what neither has delivered.
local held, delivered = KEYS[2], {}
for _, digest in ipairs(ARGV) do delivered[digest] = (delivered[digest] or 0) + 1 end

while true do
  local item = redis.call('LINDEX', held, 0)
  local digest = item and redis.sha1hex(item)
  if not item or (delivered[digest] or 0) == 0 then return 0 end
  delivered[digest] = delivered[digest] - 1
  redis.call('LPOP', held)
end
