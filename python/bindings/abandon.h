#pragma once

#include <atomic>
#include <functional>

namespace pipefit {

// Runs `work` on another thread, with the GIL released, and throws what it throws. Planning cannot
// be stopped, so at a Ctrl-C this sets the flag and raises KeyboardInterrupt at once, and the work
// ends in the background. It must therefore own all that it uses, and no Python object. Later work
// waits for it, since it may hold the devices.
void run_or_abandon(std::function<void(const std::atomic<bool>& abandoned)> work);

// Raises KeyboardInterrupt after a Ctrl-C. The caller does not hold the GIL.
void check_signals();

}  // namespace pipefit
