"""Spectral lines, by rest wavelength in vacuum ångströms.

Optical lines keep their customary names, which round the wavelength in air: "[O III] 5007" is at 5008.24 Å.
"""

from dataclasses import dataclass

from popsynth.core.errors import InputError, unknown_name


@dataclass(frozen=True)
class Line:
    """One transition. `f` is the absorption oscillator strength, or None for a line seen in emission."""

    name: str
    wave: float
    f: float | None = None

    @property
    def ion(self) -> str:
        """The name without its wavelength, such as "[O III]" or "Si II"; "H I" for hydrogen."""
        return self.name.rpartition(" ")[0] or "H I"


def _by_name(*rows: tuple) -> dict[str, Line]:
    return {row[0]: Line(*row) for row in rows}


# fmt: off
# Forbidden lines are from PyNeb's energy levels, recombination lines from the table in linetools, and
# fluorescent lines from Morton 2003. He II 1640 and 4686 are the multiplet means of the SDSS pipeline.
# Lines given to one decimal are good to 0.5 Å, which is enough to mask them.
EMISSION = _by_name(
    ("Si II* 1194", 1194.500), ("Si II* 1197", 1197.394), ("Si II* 1265", 1264.738),
    ("Si II* 1309", 1309.276), ("N IV] 1483", 1483.321), ("N IV] 1486", 1486.496),
    ("Si II* 1533", 1533.432), ("He II 1640", 1640.42), ("O III] 1661", 1660.809),
    ("O III] 1666", 1666.150), ("N III] 1749", 1748.646), ("N III] 1752", 1752.160),
    ("Si III] 1883", 1882.707), ("Si III] 1892", 1892.030), ("C III] 1907", 1906.683),
    ("C III] 1909", 1908.734), ("[O III] 2321", 2321.664), ("[O II] 2470", 2470.966),
    ("He I 3188", 3188.662), ("H18", 3692.605), ("H17", 3698.204), ("H16", 3704.906), ("H15", 3713.027),
    ("H14", 3722.997), ("[O II] 3726", 3727.092), ("[O II] 3729", 3729.875), ("H13", 3735.430),
    ("H12", 3751.217), ("H11", 3771.701), ("H10", 3798.976), ("H9", 3836.472),
    ("He I 3820", 3820.7),
    ("[Ne III] 3869", 3869.861), ("He I 3889", 3889.752), ("H8", 3890.151), ("[Ne III] 3967", 3968.594),
    ("Hepsilon", 3971.195), ("He I 4026", 4027.348), ("[S II] 4069", 4069.749), ("[S II] 4076", 4077.500),
    ("Hdelta", 4102.892), ("He I 4121", 4122.0), ("Hgamma", 4341.684), ("[O III] 4363", 4364.436),
    ("He I 4388", 4389.2), ("He I 4471", 4472.755), ("He I 5048", 5049.2), ("He I 7281", 7283.4),
    ("[Fe III] 4658", 4659.415), ("He II 4686", 4686.991), ("[Fe III] 4702", 4702.873),
    ("[Ar IV] 4711", 4712.580), ("[Ar IV] 4740", 4741.449), ("Hbeta", 4862.683),
    ("[Fe III] 4881", 4882.402), ("He I 4922", 4923.304), ("[O III] 4959", 4960.295),
    ("[Fe III] 4986", 4987.193), ("[O III] 5007", 5008.240), ("He I 5016", 5017.079),
    ("[N I] 5198", 5199.349), ("[N I] 5200", 5201.705), ("[Fe III] 5270", 5271.865),
    ("[Cl III] 5518", 5519.242), ("[Cl III] 5538", 5539.411), ("[N II] 5755", 5756.191),
    ("He I 5876", 5877.299), ("[O I] 6300", 6302.046), ("[S III] 6312", 6313.809),
    ("[O I] 6364", 6365.536), ("[N II] 6548", 6549.861), ("Halpha", 6564.613), ("[N II] 6583", 6585.273),
    ("He I 6678", 6679.994), ("[S II] 6716", 6718.295), ("[S II] 6731", 6732.674), ("He I 7065", 7067.198),
    ("[Ar III] 7136", 7137.759), ("[O II] 7320", 7322.006), ("[O II] 7330", 7331.685),
    ("[Ar III] 7751", 7753.242), ("Pa12", 8752.876), ("Pa11", 8865.217), ("Pa10", 9017.385),
    ("[S III] 9069", 9071.109), ("Pa9", 9231.547), ("[S III] 9531", 9533.234), ("Pa8", 9548.591),
    ("Padelta", 10052.13), ("He I 10830", 10833.22), ("Pagamma", 10941.09), ("Pabeta", 12821.59),
    ("Pa16", 8504.8), ("Pa15", 8547.7), ("Pa14", 8600.7), ("Pa13", 8667.4),
    ("Paalpha", 18756.13), ("Brgamma", 21661.20),
)

# Interstellar lines: Morton 2003, ApJS 149, 205, table 2; Ca II from the list in VoigtFit (Krogager 2018).
ABSORPTION = _by_name(
    ("Lydelta", 949.743, 0.01395), ("Lygamma", 972.537, 0.02901), ("C III 977", 977.020, 0.757),
    ("O I 988", 988.773, 0.0465), ("Si II 989", 989.873, 0.171), ("Si II 1020", 1020.699, 0.0168),
    ("Lybeta", 1025.722, 0.07914), ("O VI 1031", 1031.926, 0.1325), ("C II 1036", 1036.337, 0.118),
    ("O VI 1037", 1037.617, 0.0658), ("O I 1039", 1039.230, 0.00907), ("Ar I 1048", 1048.220, 0.263),
    ("Fe II 1063", 1063.176, 0.0547), ("N II 1083", 1083.994, 0.111), ("Fe II 1096", 1096.877, 0.0327),
    ("Fe II 1121", 1121.975, 0.029), ("Fe III 1122", 1122.524, 0.0544), ("N I 1134.1", 1134.165, 0.0146),
    ("N I 1134.4", 1134.415, 0.0287), ("N I 1134.9", 1134.980, 0.0416), ("Fe II 1143", 1143.226, 0.0192),
    ("Fe II 1144", 1144.938, 0.083), ("P II 1152", 1152.818, 0.245), ("S III 1190", 1190.203, 0.0237),
    ("Si II 1190", 1190.416, 0.292), ("Si II 1193", 1193.290, 0.582), ("N I 1199", 1199.550, 0.132),
    ("N I 1200.2", 1200.223, 0.0869), ("N I 1200.7", 1200.710, 0.0432), ("Si III 1206", 1206.500, 1.63),
    ("Lyalpha", 1215.670, 0.4164), ("N V 1238", 1238.821, 0.156), ("N V 1242", 1242.804, 0.0777),
    ("S II 1250", 1250.578, 0.00543), ("S II 1253", 1253.805, 0.0109), ("S II 1259", 1259.518, 0.0166),
    ("Si II 1260", 1260.422, 1.18), ("C I 1277", 1277.245, 0.0853), ("O I 1302", 1302.168, 0.048),
    ("Si II 1304", 1304.370, 0.0863), ("C I 1328", 1328.833, 0.0758), ("C II 1334", 1334.532, 0.128),
    ("C II* 1335", 1335.708, 0.115), ("Ni II 1370", 1370.132, 0.0769), ("Si IV 1393", 1393.760, 0.513),
    ("Si IV 1402", 1402.773, 0.254), ("Si II 1526", 1526.707, 0.133), ("C IV 1548", 1548.204, 0.1899),
    ("C IV 1550", 1550.781, 0.09475), ("C I 1560", 1560.309, 0.0774), ("Fe II 1608", 1608.451, 0.0577),
    ("C I 1656", 1656.928, 0.149), ("Al II 1670", 1670.789, 1.74), ("Si II 1808", 1808.013, 0.00208),
    ("Al III 1854", 1854.718, 0.559), ("Al III 1862", 1862.791, 0.278), ("Zn II 2026", 2026.137, 0.501),
    ("Zn II 2062", 2062.660, 0.246), ("Fe II 2344", 2344.214, 0.114), ("Fe II 2374", 2374.461, 0.0313),
    ("Fe II 2382", 2382.765, 0.320), ("Fe II 2586", 2586.650, 0.0691), ("Fe II 2600", 2600.173, 0.239),
    ("Mg II 2796", 2796.354, 0.6155), ("Mg II 2803", 2803.532, 0.3058), ("Mg I 2852", 2852.963, 1.83),
    ("Ca II 3934", 3934.777, 0.65), ("Ca II 3968", 3969.591, 0.32), ("Na I 5890", 5891.583, 0.6408),
    ("Na I 5896", 5897.558, 0.3201),
)
# fmt: on

LYA = ABSORPTION["Lyalpha"]
LYA_DAMPING = 6.265e8  # 1/s (Morton 2003)


def line(name: str) -> Line:
    """The emission or absorption line of that name."""
    found = EMISSION.get(name) or ABSORPTION.get(name)
    if found is None:
        raise InputError(unknown_name("line", name, EMISSION | ABSORPTION))
    return found
