/* Calls relu on one element, into the caller's output, as often as the argument says. The
 * difference between two counts of its instructions is the cost of a warm call. */
#include "support.h"

int main(int argc, char **argv) {
    if (argc != 2 || set_up_host(NULL) != 0) {
        return 2;
    }
    Call *call = CALL(bind_plugin(load_example("relu"), ""), MATRIX(1, 1, 3));
    call->outputs[0] = MATRIX(1, 1, 0);
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        if (opdock_forward(call->binding, &call->invocation, &error) != OPDOCK_OK) {
            return 1;
        }
    }
    return element(call->outputs[0], 0, 0) != 3 || tear_down_host(NULL);
}
