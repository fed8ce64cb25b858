// `heddle with`.
#pragma once

namespace heddle::cli {

/// Takes the null-terminated arguments after "with", and gives the exit status. It reads its own
/// flags, since those after the command's name are the command's.
int runWith(char** arguments);

}  // namespace heddle::cli
