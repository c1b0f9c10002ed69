//! The bytes of x86-64's instructions, in their VEX and EVEX forms.

/// The general registers that the code uses. The first four hold the function's arguments.
pub const TABLE: u8 = 7;
pub const FRAME: u8 = 6;
pub const CONSTANTS: u8 = 2;
pub const ROWS: u8 = 1;
/// These are `rax`, `r8` and `r9`, which a function need not preserve.
pub const POINTER: u8 = 0;
pub const COLUMN: u8 = 8;
pub const SPARE: u8 = 9;

/// An operand that can be in memory.
#[derive(Clone, Copy)]
pub enum Place {
    Register(u8),
    /// `base + COLUMN * scale + offset`.
    Memory {
        base: u8,
        scale: usize,
        offset: usize,
    },
}

impl Place {
    pub fn at(base: u8, offset: usize) -> Place {
        Place::Memory {
            base,
            scale: 0,
            offset,
        }
    }

    /// The memory that is so many bytes further on.
    pub fn plus(mut self, bytes: usize) -> Place {
        if let Place::Memory { offset, .. } = &mut self {
            *offset += bytes;
        }
        self
    }

    /// The bits X and B of a prefix, which extend the registers' numbers.
    fn extension(self) -> u8 {
        match self {
            Place::Register(number) => number >> 3 & 3,
            Place::Memory { base, scale, .. } => u8::from(scale > 0) << 1 | base >> 3,
        }
    }
}

/// A vector instruction, as Intel's manual lists it.
#[derive(Clone, Copy)]
pub struct Opcode {
    /// 0 to 3, for none, 66, F3 and F2.
    pub prefix: u8,
    /// 1 to 3, for 0F, 0F38 and 0F3A.
    pub map: u8,
    pub byte: u8,
    /// The bit W.
    pub is_wide: bool,
    pub immediate: Option<u8>,
}

pub const fn opcode(prefix: u8, map: u8, byte: u8) -> Opcode {
    Opcode {
        prefix,
        map,
        byte,
        is_wide: false,
        immediate: None,
    }
}

impl Opcode {
    pub const fn wide(self) -> Opcode {
        Opcode {
            is_wide: true,
            ..self
        }
    }

    pub const fn with(self, immediate: u8) -> Opcode {
        Opcode {
            immediate: Some(immediate),
            ..self
        }
    }
}

/// The operands in the fields `reg`, `vvvv` and `r/m`. One that is not used is 0.
pub type Fields = (u8, u8, Place);

#[derive(Default)]
pub struct Bytes(pub Vec<u8>);

impl Bytes {
    /// An offset always takes four bytes, so that EVEX does not scale it.
    fn operands(&mut self, register: u8, place: Place) {
        let register = (register & 7) << 3;
        match place {
            Place::Register(number) => self.0.push(0xc0 | register | number & 7),
            Place::Memory {
                base,
                scale,
                offset,
            } => {
                let index = match scale.checked_ilog2() {
                    Some(power) => (power as u8) << 6 | (COLUMN & 7) << 3,
                    None => 0x20,
                };
                let offset = i32::try_from(offset).expect("an offset has 31 bits");
                self.0.extend([0x84 | register, index | base & 7]);
                self.0.extend(offset.to_le_bytes());
            }
        }
    }

    /// An instruction on general registers, with operands of so many `bytes`.
    pub fn general(&mut self, bytes: usize, opcode: &[u8], register: u8, place: Place) {
        if bytes == 2 {
            self.0.push(0x66);
        }
        let rex = 0x40 | u8::from(bytes == 8) << 3 | register >> 3 << 2 | place.extension();
        self.0.push(rex);
        self.0.extend(opcode);
        self.operands(register, place);
    }

    /// Puts a number into `SPARE`.
    pub fn spare(&mut self, number: u64) {
        self.0.extend([0x49, 0xb8 | SPARE & 7]);
        self.0.extend(number.to_le_bytes());
    }

    /// Jumps to an earlier position unless the last result was zero.
    pub fn repeat_from(&mut self, position: usize) {
        let distance = i32::try_from(self.0.len() + 6 - position).expect("a jump has 31 bits");
        self.0.extend([0x0f, 0x85]);
        self.0.extend((-distance).to_le_bytes());
    }

    /// An instruction of AVX or AVX2 on vectors of 16 or 32 `bytes`.
    pub fn vex(&mut self, opcode: Opcode, bytes: usize, (register, second, place): Fields) {
        let extensions = register >> 3 << 2 | place.extension();
        let wide = u8::from(opcode.is_wide) << 7;
        let length = u8::from(bytes == 32) << 2;
        self.0.extend([
            0xc4,
            !extensions << 5 | opcode.map,
            wide | (!second & 15) << 3 | length | opcode.prefix,
            opcode.byte,
        ]);
        self.operands(register, place);
        self.0.extend(opcode.immediate);
    }

    /// An instruction of AVX-512 on vectors of 16, 32 or 64 `bytes`. `masking` is the bits z and
    /// aaa, in their places.
    pub fn evex(&mut self, opcode: Opcode, bytes: usize, masking: u8, fields: Fields) {
        let (register, second, place) = fields;
        let extensions = (register >> 3 & 1) << 3 | place.extension() << 1 | register >> 4;
        let wide = u8::from(opcode.is_wide) << 7;
        let length = (bytes.ilog2() as u8 - 4) << 5;
        self.0.extend([
            0x62,
            !extensions << 4 | opcode.map,
            wide | (!second & 15) << 3 | 4 | opcode.prefix,
            masking | length | (!second >> 4 & 1) << 3,
            opcode.byte,
        ]);
        self.operands(register, place);
        self.0.extend(opcode.immediate);
    }
}
