package ingest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const zoneAdvice = "name that zone with --timezone, or confirm --timezone UTC"

var (
	// zoneNames are those of a column that gives the zone of the timestamp.
	zoneNames = strings.Fields("tz tzcd timezone utcoffset gmtoffset tzoffset timezoneoffset zeitzone fuseauhoraire zonahoraria")
	// zoneValue matches an offset or a zone's name, which do so under any name if they follow the timestamp.
	zoneValue = regexp.MustCompile(`^((UTC|GMT)?[+-](\d\d:\d\d|0\d[03]0)|(Africa|America|Asia|Australia|Europe|Pacific|US)/\S+)$`)
	utcValue  = regexp.MustCompile(`(?i)^(Z|(Etc/)?(UTC|GMT)|(UTC|GMT)?[+-]?0+([:.]0+)?)$`)
	// zoneInName matches a name such as Time (CET) or Date Time, GMT-05:00.
	zoneInName = regexp.MustCompile(`(UTC|GMT) ?[+-] ?0?[1-9]|[^A-Za-z]([ECMP][SD]T|[CEW]ES?T|MES?Z|AE[SD]T|[BHIJK]ST)($|[^A-Za-z])`)
)

// refuseOtherZone refuses to read a time of day as UTC if its name or another column names another zone.
// A column of zones that starts with UTC becomes t.zone, for the rehearsal to check the rest of it.
func (r *rules) refuseOtherZone(t *table) error {
	if r.Zone != nil || t.time == nil || !t.time.zoneless || t.joined == nil && t.time.seen().isDateOnly() {
		return nil
	}
	afterTime := false
	for _, c := range t.columns {
		inTime := c == t.time || c.timePart
		if inTime && zoneInName.MatchString(c.source) {
			return fmt.Errorf("the name of column %s seems to give the zone of the timestamp: %s", quote(c.source), zoneAdvice)
		}
		x := c.seen().first
		if x != nil && (slices.Contains(zoneNames, plainName(c.source)) || afterTime && zoneValue.MatchString(x.text)) {
			t.zone = c
			if err := t.checkZone(*x); err != nil {
				return err
			}
		}
		afterTime = inTime
	}
	return nil
}

// checkZone refuses a value of t.zone that is not UTC.
func (t *table) checkZone(x example) error {
	if utcValue.MatchString(x.text) {
		return nil
	}
	advice := zoneAdvice
	if zoneValue.MatchString(x.text) && !strings.Contains(x.text, "/") && !t.zone.timePart {
		columns := []*column{t.time}
		if t.joined != nil {
			columns = slices.Clone(t.joined.columns)
		}
		advice += "; or take each row's offset with --timestamp " + listFlag(append(columns, t.zone)...) + " and a --time-format such as '%F %T %z'"
	}
	return fmt.Errorf("%v: %v in column %s may be the zone of the timestamp: %s", x.at, &x, quote(t.zone.source), advice)
}
