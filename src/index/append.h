#pragma once

#include "codec/code_format.h"
#include "codec/intake.h"
#include "index/segment_writer.h"
#include "index/snapshot.h"

// Each adds rows at the end of the snapshot's last segment, or in a new one.

namespace rotaq::detail {

void append_rows(Snapshot& snapshot, const Rows& rows, const NewKeys& keys, const Wording& wording);
void append_codes(Snapshot& snapshot, const CodeFormat& format, Bytes codes, const NewKeys& keys);

}  // namespace rotaq::detail
