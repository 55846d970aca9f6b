// Proof that gradc wrote a file whose format has no room to say so.
#pragma once

#include <string>

namespace gradc::train {

/// A receipt holds for the present contents, so a file that someone edits is theirs. It is an
/// extended attribute, or an entry in the user's cache where the file system has none.
void leaveReceipt(const std::string &path, std::string_view kind);
bool hasReceipt(const std::string &path, std::string_view kind);

} // namespace gradc::train
