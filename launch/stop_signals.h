#pragma once

namespace pipefit {

// From now on, SIGINT, SIGTERM and SIGUSR1 only ask the run to stop. A second SIGINT ends the
// process at once. A SIGINT that the process was started to ignore counts too, since that is how a
// shell script starts one in the background.
void catch_stop_signals();

bool stop_is_requested();

}  // namespace pipefit
