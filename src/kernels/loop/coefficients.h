// Written by tools/fit_coefficients.py. Polynomials have their lowest power first.
#pragma once

namespace dy2st::kernels::loop {

// clang-format off
constexpr double kErfStep = 0.265625;
constexpr double kErfcPivot = 2.5;

// (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2.
constexpr double kExpTail32[] = {
    0x1.fffffep-2, 0x1.5554b4p-3, 0x1.5556f2p-5, 0x1.122560p-7,
    0x1.6b9caap-10,
};
constexpr double kExpTail64[] = {
    0x1.0000000000005p-1, 0x1.555555555554cp-3, 0x1.5555555552221p-5, 0x1.111111111578ep-7,
    0x1.6c16c17ee34f0p-10, 0x1.a01a01843a76fp-13, 0x1.a019a7726ace1p-16, 0x1.71de6bfda26c1p-19,
    0x1.28a1d788f85c9p-22, 0x1.ae91856090bc5p-26,
};

// (ln(1 + f) - f) / f^2, for -0.293 <= f <= 0.414.
constexpr double kLogTail32[] = {
    -0x1.fffffap-2, 0x1.5556f2p-2, -0x1.0004acp-2, 0x1.98d32ap-3,
    -0x1.535b18p-3, 0x1.317fa6p-3, -0x1.250e42p-3, 0x1.65f792p-4,
};

// (2 atanh(s) - 2s) / s^3, in s^2.
constexpr double kAtanhTail64[] = {
    0x1.5555555555592p-1, 0x1.999999997ff20p-2, 0x1.24924941e0cedp-2, 0x1.c71c5214ca5bbp-3,
    0x1.74663cd39602fp-3, 0x1.39a1eb6a322e5p-3, 0x1.2f039fc7a8d19p-3,
};
constexpr double kShortAtanhTail64[] = {
    0x1.555554fd9c872p-1, 0x1.999a7a8b29f18p-2, 0x1.2438d7892b7a8p-2, 0x1.e2f66519d4fd7p-3,
};

// (2 atanh(s) - 2s - 2s^3 / 3) / s^5, in s^2.
constexpr double kAtanhRest64[] = {
    0x1.9999999999b30p-2, 0x1.2492492457d7cp-2, 0x1.c71c722d62620p-3, 0x1.745ce9e507753p-3,
    0x1.3b1eebb34b919p-3, 0x1.0f7ff25a178d1p-3, 0x1.0e425541bce75p-3,
};

// (sin(r) - r) / r^3, in r^2, for |r| <= 1.58.
constexpr double kSinTail32[] = {
    -0x1.55554cp-3, 0x1.110ed4p-7, -0x1.9f6f20p-13, 0x1.5da7f2p-19,
};
constexpr double kSinTail64[] = {
    -0x1.5555555555555p-3, 0x1.11111111110c6p-7, -0x1.a01a01a014a9ep-13, 0x1.71de3a5288df9p-19,
    -0x1.ae6454c80fc04p-26, 0x1.6123c9a050b95p-33, -0x1.ae429268c0168p-41, 0x1.8817d3cfe9369p-49,
};

// (atan(r) - r) / r^3, in r^2, for |r| <= 1.
constexpr double kAtanTail32[] = {
    -0x1.5554dcp-2, 0x1.9978eep-3, -0x1.230ab2p-3, 0x1.b4dffep-4,
    -0x1.355464p-4, 0x1.61f8bcp-5, -0x1.0c262ap-6, 0x1.7ec704p-9,
};
constexpr double kAtanTail64[] = {
    -0x1.55555555555c9p-2, 0x1.999999999a226p-3, -0x1.249249236fb76p-3, 0x1.c71c714f07c41p-4,
    -0x1.745d0c10ca6b3p-4, 0x1.3b1311584646ep-4, -0x1.110b1b47840cep-4, 0x1.e190c826cf128p-5,
    -0x1.ad8e8063dd4a9p-5, 0x1.7fe81bfbc16d6p-5, -0x1.517cba361c5a1p-5, 0x1.1ad2223572fa0p-5,
    -0x1.b0d802b936ef7p-6, 0x1.1fc36d6302c79p-6, -0x1.3b2ba0e1bfd74p-7, 0x1.0bf2d11a76954p-8,
    -0x1.4783cf92d6cdep-10, 0x1.fbd452b89c689p-13, -0x1.7512de0acb10bp-16,
};

// (e^(-a^2) / erfc(a) - 1) / a, in (a - kErfcPivot) / (a + kErfcPivot).
constexpr double kErfcSlope32[] = {
    0x1.7f5a94p+0, 0x1.677d68p-2, -0x1.ff0650p-5, -0x1.0c68e6p-5,
    0x1.48f53ep-6, 0x1.0e90d6p-8, -0x1.90d9a6p-8, -0x1.3bcd8ep-11,
    0x1.87cb30p-10, 0x1.68a664p-12,
};
constexpr double kErfcSlope64[] = {
    0x1.7f5a94ff536a5p+0, 0x1.677d67d2ff2bfp-2, -0x1.ff0a4664b900ep-5, -0x1.0c57494bcf98ap-5,
    0x1.494b9f55e3ae1p-6, 0x1.07df43b95c692p-8, -0x1.992608e9f57f3p-8, -0x1.cedae1408ed7bp-13,
    0x1.f689d245809dap-10, -0x1.1568188a489a1p-13, -0x1.331e538667575p-11, 0x1.498d383c01748p-14,
    0x1.74a71f7a2579ap-13, -0x1.f1a3747bda5cap-16, -0x1.bbec61ac44de0p-15, 0x1.3215046817cb6p-17,
    0x1.fb9f55744b096p-17, -0x1.37568999b6cafp-19, -0x1.09927f52dd902p-18, 0x1.b98d7f7a609dap-22,
    0x1.c3a08bb869daap-21, -0x1.648f9998978b7p-27, -0x1.c3892e297f0abp-24, -0x1.ade92bbd18232p-27,
};

// -ln(erfc(a)) / a - 1, for 0 <= a <= 4.
constexpr double kLogErfcRatio32[] = {
    0x1.06ebaep-3, 0x1.45f292p-1, 0x1.a52300p-4, -0x1.3cb456p-6,
    0x1.cea692p-13, 0x1.44b652p-10, -0x1.89c29cp-12, 0x1.4e2966p-15,
};

// erf(a) / a - 1, in a^2, for a <= 1.
constexpr double kErfNearZero64[] = {
    0x1.06eba8214db68p-3, -0x1.812746b03799dp-2, 0x1.ce2f21a03f88ep-4, -0x1.b82ce311a7fa0p-6,
    0x1.565bccee8994bp-8, -0x1.c02daea5f439cp-11, 0x1.f9a2949f5d5fbp-14, -0x1.f4c80745ffd21p-17,
    0x1.b96981760e458p-20, -0x1.5b7f4cbfc5273p-23, 0x1.d375d50b817c1p-27, -0x1.a0e15867c6e84p-31,
};

// ln(erfc(1 + u)), for 0 <= u <= 5.
constexpr double kLogErfc64[] = {
    -0x1.d97fbf27aa2a2p+0, -0x1.51c9b0006c197p+1, -0x1.afabc11a32138p-1, -0x1.5477f090562dap-5,
    0x1.48c9d1eada26dp-7, -0x1.033f31df7a457p-9, 0x1.f1a60fb2829f1p-13, 0x1.ba0f3a6a39667p-16,
    -0x1.ca05b2408cc6bp-16, 0x1.4938de75603fap-17, -0x1.3113fe0b3f4d7p-19, 0x1.4b37ac5148bf5p-22,
    0x1.64c71766e1cb7p-29, -0x1.a12feb37242a1p-27, 0x1.868907e28766fp-29, -0x1.5e02bd5a64de3p-32,
    0x1.073ff62e60ed2p-36,
};

// erf(k * kErfStep + d), by power of d and then by k.
constexpr double kErfPieces32[] = {
    0x0.0p+0, 0x1.2bd9dap-2, 0x1.1855a6p-1, 0x1.7b0058p-1,
    0x1.bbef10p-1, 0x1.e11a3ep-1, 0x1.f39bc2p-1, 0x1.fb9f60p-1,
    0x1.fea422p-1, 0x1.ffa14ap-1, 0x1.ffe96ap-1, 0x1.fffb4ap-1,
    0x1.ffff24p-1, 0x1.ffffdep-1, 0x1.fffffcp-1, 0x1.000000p+0,
    0x1.20dd76p+0, 0x1.0d2fa4p+0, 0x1.b3aafep-1, 0x1.32281ep-1,
    0x1.75a91ap-2, 0x1.8c0732p-3, 0x1.6c7e64p-4, 0x1.2351c4p-5,
    0x1.94624ep-7, 0x1.e7744ap-9, 0x1.fe41cep-11, 0x1.cfd4a6p-13,
    0x1.6e2368p-15, 0x1.f5f7dap-18, 0x1.2acee4p-20, 0x1.34ecf8p-23,
    -0x1.d10f08p-17, -0x1.1dff70p-2, -0x1.cee40ep-2, -0x1.e7f092p-2,
    -0x1.8d04f6p-2, -0x1.06fbdap-2, -0x1.22745ep-3, -0x1.0ee0ecp-4,
    -0x1.adc07cp-6, -0x1.23a13ep-7, -0x1.51f88ep-9, -0x1.51d3acp-11,
    -0x1.1da470p-13, -0x1.46b456p-15, -0x1.06877ep-16, -0x1.1c458ap-17,
    -0x1.80a098p-2, -0x1.343992p-2, -0x1.fa1176p-4, 0x1.b8d848p-5,
    0x1.3953fap-3, 0x1.4db376p-3, 0x1.efba98p-4, 0x1.1f2be0p-4,
    0x1.0ea510p-5, 0x1.a7af08p-7, 0x1.16bfe0p-8, 0x1.36a546p-10,
    0x1.26b61ap-12, 0x1.ddc7d0p-15, 0x1.4bcd20p-17, 0x1.8ba3ecp-20,
    -0x1.8d47f6p-8, 0x1.0da906p-3, 0x1.7567b0p-3, 0x1.18e78ap-3,
    0x1.8cb00ap-5, -0x1.6f02c8p-6, -0x1.90d17ap-5, -0x1.5be63ep-5,
    -0x1.ab19b0p-6, -0x1.8a23dap-7, -0x1.54d9ccp-8, -0x1.addacap-10,
    -0x1.2c79e8p-11, 0x1.5564e8p-11, 0x1.4c7bacp-11, 0x1.d1f93ep-12,
    0x1.14103cp-3, 0x1.2d65dap-4, -0x1.147ef0p-10, -0x1.e4de10p-5,
    -0x1.0e3918p-4, -0x1.2ed4bcp-5, -0x1.52cccep-8, 0x1.66b4dcp-7,
    0x1.97e062p-7, 0x1.088e12p-7, 0x1.f5c82ap-9, 0x1.7682f8p-10,
    0x1.c67458p-12, 0x1.c85c5ap-14, 0x1.7f6a8ep-16, 0x1.0f900cp-18,
};

// Sums of parts.
constexpr double kLn2Parts32[] = {
    0x1.62e430p-1, -0x1.05c610p-29,
};
constexpr double kLn2Parts64[] = {
    0x1.62e42fefa39efp-1, 0x1.abc9e3b39803fp-56,
};
constexpr double kTwoThirdsParts64[] = {
    0x1.5555555555555p-1, 0x1.5555555555555p-55,
};
constexpr double kPiParts32[] = {
    0x1.921fb4p+1, 0x1.4442d0p-23, 0x1.846988p-47,
};
constexpr double kPiParts64[] = {
    0x1.921fb54442d18p+1, 0x1.1a62633145c06p-53, 0x1.c1cd129024e08p-106,
};
constexpr double kLog2EParts32[] = {
    0x1.715476p+0, 0x1.4ae0c0p-26,
};
constexpr double kLog2EParts64[] = {
    0x1.71547652b82fep+0, 0x1.777d0ffda0d24p-56,
};
constexpr double kLog10EParts32[] = {
    0x1.bcb7b2p-2, -0x1.5b235ep-27,
};
constexpr double kLog10EParts64[] = {
    0x1.bcb7b1526e50ep-2, 0x1.95355baaafad3p-57,
};
constexpr double kLog10Of2Parts32[] = {
    0x1.344134p-2, 0x1.09f79ep-26,
};
constexpr double kLog10Of2Parts64[] = {
    0x1.34413509f79fep-2, 0x1.e623e2566b02dp-55,
};

// 1 / pi in base 2^48, from its integer part on.
constexpr double kInversePi[] = {
    0x0.0p+0, 0x1.45f306dc9c880p+46, 0x1.529fc2757d000p+43, 0x1.f534ddc0db620p+47,
    0x1.2b32788720800p+46, 0x1.fe5163abdeba0p+47, 0x1.c561b7246e3a0p+47, 0x1.09374b8019200p+45,
    0x1.2eea09d1921c0p+47, 0x1.fc3bd63962500p+46, 0x1.a73ee88235f40p+47, 0x1.2ebb4484e99c0p+47,
    0x1.c09ad17df9000p+45, 0x1.3991d63983520p+47, 0x1.39f49c845f8a0p+47, 0x1.bdf9283b1ff80p+47,
    0x1.2fffbc0b301c0p+46, 0x1.ef2f118b5a0a0p+47, 0x1.b47db4d9fb380p+45, 0x1.27cb09b74f460p+47,
    0x1.fb34f2ff51600p+44, 0x1.7527bac7ebe40p+47, 0x1.f17b3d0739f60p+47, 0x1.8a5292ea6bfa0p+47,
    0x1.5fb11f8d5d080p+47, 0x1.580cc11bf1e80p+45, 0x1.6babf0cfbc200p+47,
};
// clang-format on

}  // namespace dy2st::kernels::loop
