enable subgroups;
enable chromium_experimental_subgroup_matrix;
{{ "enable f16;" if unit.half }}
