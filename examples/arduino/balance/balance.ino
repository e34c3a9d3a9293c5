// Balances a pole with a policy from tfrl. Export it into this folder first:
//
//     tfrl export saved_models/cartpole/agent.keras examples/arduino/balance/policy.c --quantize int8
//
// The sketch simulates CartPole, so it needs no wiring. On a machine, read your sensors in the place of `state`, and
// drive your motor in `push`.
#include <avr/sleep.h>

#include "policy.h"

const int STEPS = 500;

static policy_memory_t memory;
static float state[POLICY_OBSERVATION_SIZE] = {0, 0, 0.05, 0};  // Position, speed, angle and angular speed.
static int steps;

// Moves the cart and the pole on by 20 ms, with the masses and the length of CartPole-v1.
static void push(bool right) {
  const float period = 0.02, mass = 1.1, poleMass = 0.1, length = 0.5;
  float sine = sin(state[2]), cosine = cos(state[2]);
  float thrust = ((right ? 10 : -10) + poleMass * length * sq(state[3]) * sine) / mass;
  float turning = (9.8 * sine - cosine * thrust) / (length * (4.0 / 3 - poleMass * sq(cosine) / mass));
  state[0] += period * state[1];
  state[1] += period * (thrust - poleMass * length * turning * cosine / mass);
  state[2] += period * state[3];
  state[3] += period * turning;
}

static void stop(const char *reason) {
  Serial.print(reason);
  Serial.print(" Steps: ");
  Serial.println(steps);
  Serial.flush();
  noInterrupts();
  sleep_mode();  // That also ends an emulator.
}

void setup() {
  Serial.begin(115200);
  if (policy_self_test(&memory) != 0) stop("The self-test failed.");
  policy_reset(&memory);
}

void loop() {
  int32_t action;
  if (policy_act(&memory, state, &action) < 0) stop("The observation was refused.");
  push(action == 1);
  steps++;
  if (fabs(state[0]) > 2.4 || fabs(state[2]) > radians(12)) stop("The pole fell.");
  if (steps == STEPS) stop("The pole stayed up.");
}
