#pragma once

/* To the debugger's console, or to qemu's. */
void print(const char *text);
