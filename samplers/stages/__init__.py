"""The built-in stages. The stage registry imports every module here, so one new file adds a stage."""
