#pragma once

// The sockets of all event loops, which libcurl opens and closes through these. Only a loop that is
// at work may call them, so `fork` never comes in between.
namespace headrace::http {

/// As `socket`, but fails with EMFILE past the process's DescriptorBudget.
int open_counted_socket(int family, int type, int protocol);
int close_counted_socket(int socket);

/// For a forked child. Its copies would use up its descriptors, and keep the connections open after
/// the parent has closed them.
void close_inherited_sockets();

}  // namespace headrace::http
