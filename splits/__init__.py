"""What the data is: taxonomies, slide tables, patient-level splits and the leak audit."""
