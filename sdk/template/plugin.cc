// y = alpha x^2, and its gradient.
// Ctrl-C makes parallel_for() throw.
#define OPDOCK_PLUGIN_HINTS OPDOCK_PLUGIN_HINT_INTERRUPTIBLE
#include <opdock/plugin.hpp>

using namespace opdock;

constexpr int64_t grain = 32768; // A thread takes this many elements at a time.

// A function takes the inputs, the attributes and the outputs, in the declaration's order.
template <class T> void forward(Host host, Dense<const T> x, double alpha, Dense<T> y) {
    const auto a = Accumulator<T>(alpha);
    host.parallel_for(x.size(), grain, [=](int64_t i) { y[i] = T(a * x[i] * x[i]); });
}

// Backward leaves out what is `unread`, and adds the gradients.
template <class T>
void backward(Host host, Dense<const T> x, double alpha, Dense<const T> dy, Dense<T> dx) {
    const auto a = Accumulator<T>(alpha);
    host.parallel_for(x.size(), grain, [=](int64_t i) { dx[i] = T(2 * a * x[i] * dy[i]); });
}

// x has any shape, and y has the same. A product would be "(a: T[m,k], b: T[k,n]) -> c: T[m,n]".
OPDOCK_FUNCTIONS("square(x: T[...] grad, alpha: float = 1) `alpha x^2, element by element.`"
                 " -> y: T[...] unread; elementwise; T: float16|bfloat16|float32|float64",
                 forward<T>, backward<T>);
OPDOCK_DEFINE_PLUGIN("@NAME@", "0.1.0", "Say here what the plugin is for.");
