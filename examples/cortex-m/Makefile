# `make` builds the firmware and runs it under qemu. It needs Debian's gcc-arm-none-eabi and
# qemu-system-arm. Try `make CPU=cortex-m55`, `make FLOAT_ABI=soft`, or for clang
# `make CC="clang --target=arm-none-eabi"`.
CPU = cortex-m4
FLOAT_ABI = hard
CC = arm-none-eabi-gcc
CONVOY = $(firstword $(wildcard ../../.venv/bin/convoy) convoy)
BUILD = ../../build/$(CPU)-$(FLOAT_ABI)

MACHINE_cortex-m4 = mps2-an386
MACHINE_cortex-m7 = mps2-an500
MACHINE_cortex-m55 = mps3-an547

.PHONY: run
run: $(BUILD)/firmware.elf
	qemu-system-arm -machine $(MACHINE_$(CPU)) -kernel $< -semihosting \
	  -display none -monitor none -serial none

$(BUILD)/firmware.elf: main.c board.c board.h board.ld $(BUILD)/net.a
	$(CC) -mcpu=$(CPU) -mthumb -mfloat-abi=$(FLOAT_ABI) -O2 -Wall -ffreestanding -nostdlib \
	  -I$(BUILD) -T board.ld -Wl,--gc-sections main.c board.c $(BUILD)/net.a -o $@

$(BUILD)/net.a: stripes.mlir
	mkdir -p $(BUILD)
	$(CONVOY) compile $< --target $(CPU) --float-abi $(FLOAT_ABI) --max-arena 4 -o $@
