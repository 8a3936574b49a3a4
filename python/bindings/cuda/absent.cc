#include "../bindings.h"

namespace rotaq::python {

void bind_cuda(nb::module_& /*module*/) {}

}  // namespace rotaq::python
