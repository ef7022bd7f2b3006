-- Gives a consumer's entries after the id `last`: those that it has not acknowledged, and else new
-- ones. It first takes over what other consumers have held for too long.
local stream = KEYS[1]
local last, wanted, purpose, group, consumer, abandoned = unpack(ARGV)

if purpose == 'preview' then
  local start = '(' .. last
  if last == '0' then
    start = '-'
    for _, info in ipairs(redis.call('XINFO', 'GROUPS', stream)) do
      if info[2] == group then
        start = redis.call('XPENDING', stream, group)[2] or '(' .. info[8]
      end
    end
  end
  return redis.call('XRANGE', stream, start, '+', 'COUNT', wanted)
end

local function read(id)
  local reply = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', wanted, 'STREAMS', stream, id)
  return reply and reply[1][2] or {}
end

if last == '0' then
  local claimed = redis.pcall('XAUTOCLAIM', stream, group, consumer, abandoned, '0', 'COUNT', wanted, 'JUSTID')
  if claimed.err then
    if not string.find(claimed.err, 'NOGROUP') then return claimed end
    redis.call('XGROUP', 'CREATE', stream, group, '0', 'MKSTREAM')
  end
end

local entries = read(last)
if #entries == 0 then entries = read('>') end
return entries
