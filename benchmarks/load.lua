-- For wrk: sends the length-prefixed HTTP requests of a file in turn, and counts answers.
-- Arguments: the file, and optionally how many answers to stop after.
local requests, sent, limit = {}, 0, nil
answered, refused = 0, 0
local threads = {}

function setup(thread) table.insert(threads, thread) end

function init(args)
  local file = assert(io.open(args[1], "rb"))
  for length in file:lines() do requests[#requests + 1] = file:read(tonumber(length)) end
  limit = tonumber(args[2])
end

function request()
  sent = sent + 1
  return requests[(sent - 1) % #requests + 1]
end

function response(status)
  if status == 200 then answered = answered + 1 else refused = refused + 1 end
  if answered == limit then
    io.write("reached\n")
    io.flush()
    wrk.thread:stop()
  end
end

function done(summary, latency)
  local failed = threads[1]:get("refused") + summary.errors.timeout + summary.errors.read
  io.write(string.format("result %d %d %d %d\n", threads[1]:get("answered"), failed,
    summary.duration, latency:percentile(50)))
end
