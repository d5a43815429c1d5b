/* A small Cortex-M7 with no heap. The stack comes first, so that its overflow is a fault. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 64K
  RAM (rw) : ORIGIN = 0x20000000, LENGTH = 16K
}
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
  .ARM.exidx : { *(.ARM.exidx*) } > FLASH
  .stack (NOLOAD) : { . += 6K; stackTop = .; } > RAM
  .data : { dataStart = .; *(.data*) dataEnd = .; } > RAM AT > FLASH
  .bss : { *(.bss*) zerosEnd = .; } > RAM
  dataInFlash = LOADADDR(.data);
}
