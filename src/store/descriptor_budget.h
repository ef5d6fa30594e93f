#pragma once

namespace headrace {

/// How the stores of a process share half of its limit on file descriptors. The other half is the
/// program's. The figures in brackets are for the usual limit of 1,024.
struct DescriptorBudget {
  /// For the limit as it is now.
  static DescriptorBudget current();

  int event_loops = 0;   ///< Each holds four descriptors [16].
  int connections = 0;   ///< In use or idle, to all servers [320].
  int sockets = 0;       ///< Those, and second tries at connecting over IPv4 or IPv6 [352].
  int file_threads = 0;  ///< Each holds one file open [64].
  int name_threads = 0;  ///< Each holds a socket to a name server [24].
};

}  // namespace headrace
