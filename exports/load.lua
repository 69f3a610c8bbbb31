-- Loads a release aside, then switches to it. The live release is dropped only once the new one is there whole.
local prefix, token, step = ARGV[1], ARGV[2], ARGV[3]
local hashes = {'slates', 'boosts', 'profiles', 'states', 'documents', 'panels'}
local function key(release, name) return prefix .. ':' .. release .. ':' .. name end
local loader, live = key('loading', 'by'), redis.call('GET', prefix .. ':live')

local function clear(release)
  for _, name in ipairs(hashes) do redis.call('UNLINK', key(release, name)) end
  redis.call('UNLINK', key(release, 'by'), key(release, 'lake'))
end

local function give_up(why)
  if redis.call('GET', loader) == token then clear('loading') end
  return redis.error_reply('ERR ' .. why)
end

-- Past maxmemory, Redis refuses writes or evicts keys, and those may be the live release's.
local function lacks_room()
  local memory = redis.pcall('INFO', 'memory')
  if type(memory) ~= 'string' then return false end
  local used, most = tonumber(memory:match('used_memory:(%d+)')), tonumber(memory:match('maxmemory:(%d+)')) or 0
  for _, part in ipairs(ARGV) do used = used + 2 * #part + 64 end
  return most > 0 and used > 0.95 * most - 2 ^ 19
end

if step == 'begin' then  -- the lake's id, then its releases
  local owner = live and redis.call('GET', key(live, 'lake'))
  local ours = not live or owner == ARGV[4]
  for at = 5, #ARGV do ours = ours or (not owner and ARGV[at] == live) end
  if not ours then
    return give_up(prefix .. ':live names a release of another lake. Give each site its own --prefix, or delete ' ..
      prefix .. ':* if that lake is gone.')
  end
  clear('loading')
elseif redis.call('GET', loader) ~= token then
  if step == 'put' then return 0 end
  return give_up('the load was refused, or another export took its place. The live release is as it was.')
end

if step ~= 'switch' and lacks_room() then
  return give_up('there is no room for this release beside the live one. Raise maxmemory.')
elseif step == 'begin' then
  return redis.call('SET', loader, token)
elseif step == 'put' then  -- a hash, then its fields and values
  return redis.call('HSET', key('loading', ARGV[4]), unpack(ARGV, 5))
end

-- The switch: the lake's id, the release, then each hash and the fields that it must have.
for at = 6, #ARGV, 2 do
  if redis.call('HLEN', key('loading', ARGV[at])) ~= tonumber(ARGV[at + 1]) then
    return give_up('some of the ' .. ARGV[at] .. ' were refused or evicted. Raise maxmemory.')
  end
end
if live then clear(live) end
clear(ARGV[5])
for _, name in ipairs(hashes) do
  if redis.call('EXISTS', key('loading', name)) == 1 then redis.call('RENAME', key('loading', name), key(ARGV[5], name)) end
end
clear('loading')
return redis.call('MSET', key(ARGV[5], 'lake'), ARGV[4], prefix .. ':live', ARGV[5])
