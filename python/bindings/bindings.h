#pragma once

#include <nanobind/nanobind.h>

#include "rotaq/runtime.h"

namespace rotaq::python {

namespace nb = nanobind;

// One for each public header.
void bind_kv_cache(nb::module_& module);
void bind_quantizer(nb::module_& module);
void bind_index(nb::module_& module);
void bind_cuda(nb::module_& module);

// Raises KeyboardInterrupt, or whatever a signal's handler raises. Call it without the GIL.
void check_signals();

// Runs `work` without the GIL, where Ctrl-C can stop it.
template <class Work>
auto released(const Work& work) {
  const nb::gil_scoped_release release;
  const InterruptScope interrupts(check_signals);
  return work();
}

}  // namespace rotaq::python
