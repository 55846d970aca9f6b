#pragma once

namespace gradc::cli {

/// From now on Ctrl-C, SIGTERM, a hang-up, a closed pipe and a limit on processor time only ask for
/// a stop. Ctrl-C or SIGTERM kills if it comes again after a second.
void catchInterrupts();
bool isInterrupted();

} // namespace gradc::cli
