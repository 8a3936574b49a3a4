#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <nanobind/stl/filesystem.h>
#include <chrono>

#include <filesystem>

#include "arrays.h"
#include "bindings.h"
#include "rotaq/error.h"

namespace rotaq::python {
namespace {

// OSError picks its subclass, such as FileNotFoundError, from the number.
void translate_file_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const std::filesystem::filesystem_error& error) {
    const nb::str path(nb::cast(error.path1()));
    const nb::object raised = nb::handle(PyExc_OSError)(
        error.code().default_error_condition().value(), error.code().message().c_str(), path);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

void check_signals() {
  // Taking the GIL can cost a switch interval, so do it only now and then.
  using Clock = std::chrono::steady_clock;
  thread_local Clock::time_point last = Clock::now();
  if (Clock::now() - last < std::chrono::milliseconds(100)) return;
  const nb::gil_scoped_acquire acquire;
  last = Clock::now();
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace rotaq::python

NB_MODULE(_core, module) {
  using namespace rotaq::python;  // NOLINT(google-build-using-namespace)
  module.attr("__version__") = rotaq::version();
  const nb::exception<rotaq::FormatError> format_error(module, "FormatError");
  format_error.attr("__doc__") = "Stored bytes are damaged, truncated, or not ours.";
  nb::register_exception_translator(translate_file_error);

  module.def(
      "set_num_threads",
      [](int64_t count) { rotaq::set_num_threads(to_size(count, "set_num_threads: count")); },
      nb::arg("count"), "Set how many threads a call may use. 0 restores the default: all.");
  module.def("num_threads", rotaq::num_threads, "How many threads a call may use.");
  module.def("isa", rotaq::isa, "The instruction set in use. The variable ROTAQ_ISA forces one.");
  module.def("supported_isas", rotaq::supported_isas,
             "The instruction sets that this processor can run, best first.");

  bind_quantizer(module);
  bind_index(module);
  bind_kv_cache(module);
  bind_cuda(module);
}
