// Codes are stored for years and moved between machines, so they may never change. These numbers
// were taken on x86-64, and every instruction set of every architecture must give them.

#include "base/bytes.h"
#include "support.h"

namespace rotaq::test {
namespace {

uint64_t fingerprint(Method method) {
  std::vector<uint8_t> all;
  for (const Rotation rotation : kRotations) {
    for (const size_t dim : {7, 96}) {
      const Matrix x = gaussian(9, dim);
      for (const double bits : {1.0, 2.0, 2.5, 3.0, 4.0, 8.0}) {
        const auto codes = encode(Quantizer(dim, {bits, method, rotation, 5}, x[0]), x);
        all.insert(all.end(), codes.begin(), codes.end());
      }
    }
  }
  return detail::checksum(all);
}

TEST(Fingerprint, CodesAreTheSameOnEveryMachine) {
  on_each_isa([] {
    EXPECT_EQ(fingerprint(Method::trellis), 7076337077664930817U);
    EXPECT_EQ(fingerprint(Method::unbiased), 16979661744711617275U);
    EXPECT_EQ(fingerprint(Method::mse), 2905235936906081767U);
    EXPECT_EQ(fingerprint(Method::prod), 9962045675815225354U);
  });
}

}  // namespace
}  // namespace rotaq::test
