"""Layout conversion: one mechanism for NHWC, blocked layouts and exporters' transposes."""
