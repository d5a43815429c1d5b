// What the closed loop and the machine that runs it ask of each other.
#pragma once

/// Gives 0, or the status with which the controller failed.
int runClosedLoop();

void print(const char *text);
