// MXNet makes a state for one set of shapes, and a library may save in it what the backward of its
// last forward needs. A binding's state lives longer, so the adapter refuses the calls for which
// the library would give a wrong answer.
#pragma once

#include "operator.h"

class State {
  public:
    State(const OpdockCall *call, OpResource *res);
    State(const State &) = delete;
    State &operator=(const State &) = delete;
    ~State();

    // Each fails the call unless the state can serve it.
    void admit_forward(const OpdockCall *call, OpResource *res);
    void admit_backward(const OpdockCall *call, OpResource *res) const;

    void *instance = nullptr; // the library's CustomStatefulOp

  private:
    const Library &library;
    Outlines made_for;
    int64_t forwards = 0;
    size_t last_forward = 0; // its fingerprint, from the second forward on
};
