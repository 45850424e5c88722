package ingest

import (
	"slices"
	"strings"
	"unicode"
)

// A rank says how strongly a column's name suggests the time of a row.
type rank int

const (
	rankHint      rank = iota + 1 // such as readingDate or recv_ts
	rankAny                       // a column of times counts under any name
	rankSuffix                    // such as start_time or created_at
	rankDate                      // date
	rankTime                      // time or ts
	rankTimestamp                 // timestamp
)

// A part is a piece of a time that has a column to itself. They are in the order of writing.
type part int

const (
	partInstant part = iota + 1 // a date with a time of day
	partDate
	partYear
	partMonth
	partDay
	partDayOfYear
	partClock // a whole time of day
	partHour
	partMinute
	partSecond
	partMilli
	partHalf // AM or PM
)

// partNames has the usual names of each part, in the common languages.
var partNames = map[part][]string{
	partDate:      strings.Fields("date datum dátum fecha data dato tarih tanggal päivämäärä pvm дата 日期 日付 年月日 날짜 일자 yyyymmdd dtyyyymmdd"),
	partYear:      strings.Fields("year yr yyyy yy jahr année annee año ano anno jaar rok år vuosi yıl год 年 년"),
	partMonth:     strings.Fields("month mon mo mm monat mois mes mês mese maand miesiąc månad måned месяц 月 월"),
	partDay:       strings.Fields("day dayofmonth dy da dd tag jour día dia giorno dag dzień день 日 일"),
	partDayOfYear: strings.Fields("doy dayofyear jday yday"),
	partClock:     strings.Fields("time timeofday zeit uhrzeit heure hora ora orario horário tijd tid klockslag klokkeslett czas godzina čas aika klo saat время 时间 時間 时刻 時刻 시간 시각 hhmm hhmmss hrmn"),
	partHour:      strings.Fields("hour hr hh stunde heure hora ora uur godzina timme час 时 時 시"),
	partMinute:    strings.Fields("minute minutes min mn mi mm minuto minuut minuta minut минута 分 분"),
	partSecond:    strings.Fields("second seconds sec ss sekunde seconde segundo secondo sekunda sekund секунда 秒 초"),
	partMilli:     strings.Fields("millisecond milliseconds msec millis ms"),
}

// weakNames are too short or too common to be more than a hint of a part.
var weakNames = map[part][]string{
	partYear: {"y"}, partMonth: {"m", "mth", "mnth"}, partDay: {"d"},
	partHour: {"h", "hours", "hrs"}, partMinute: {"m", "mins"}, partSecond: {"s", "secs"},
}

var (
	// unitNames are the names of parts that measurements have too.
	unitNames = strings.Fields("hr min minutes mi mm sec seconds ms msec millis milliseconds")
	timeNames = strings.Fields("ts time datetime eventtime epoch unixtime zeitstempel zeitpunkt datumzeit datumuhrzeit horodatage dateheure fechahora datahora dataora")
	// hintNames suggest a time only as a whole name: created does, and created_by does not.
	hintNames = strings.Fields("dt unix created when")
	// qualifiers end a name without changing what it stands for.
	qualifiers = strings.Fields("utc ms us ns millis micros nanos gmt local")
)

// plainName returns the letters of a name in lower case, without a unit or a zone after them.
func plainName(source string) string {
	if i := strings.IndexAny(source, "(["); i > 0 {
		source = source[:i]
	}
	name := strings.Map(func(r rune) rune {
		if !unicode.IsLetter(r) {
			return -1
		}
		return unicode.ToLower(r)
	}, source)
	for _, qualifier := range qualifiers {
		if stem, ok := strings.CutSuffix(name, qualifier); ok && stem != "" {
			return stem
		}
	}
	return name
}

// namedAs reports whether the column has one of the usual names of a part.
func (c *column) namedAs(p part) bool { return slices.Contains(partNames[p], plainName(c.source)) }

// words splits a name at punctuation and at capitals: readingDate is reading and date.
func words(source string) []string {
	var spaced strings.Builder
	afterLower := false
	for _, r := range source {
		if afterLower && unicode.IsUpper(r) {
			spaced.WriteByte(' ')
		}
		spaced.WriteRune(unicode.ToLower(r))
		afterLower = unicode.IsLower(r)
	}
	return strings.FieldsFunc(spaced.String(), func(r rune) bool { return !unicode.IsLetter(r) })
}

// hasWord reports whether the column's name has one of the usual names of a part among its words.
func (c *column) hasWord(p part) bool {
	return slices.ContainsFunc(words(c.source), func(word string) bool { return slices.Contains(partNames[p], word) })
}

// hintsAt reports whether the column's name could stand for a part, as hour_ending could and cost_per_hour could not.
func (c *column) hintsAt(p part) bool {
	switch {
	case c.namedAs(p), c.hasWord(p) && !slices.Contains(words(c.source), "per"):
		return true
	case p == partClock:
		return c.namedAs(partHour) || c.rank() >= rankTime || c.rank() == rankSuffix
	case p == partDayOfYear:
		return c.hasWord(partDay)
	}
	return slices.Contains(weakNames[p], plainName(c.source))
}

func (c *column) isNamedAsUnit() bool { return slices.Contains(unitNames, plainName(c.source)) }

// isMeasurement reports whether the column is named as a quantity and then its unit, as rain_mm and duration_ms
// are. The words before the unit may not name the part, or all come from the column before, as in obs_hour and obs_min.
func (c *column) isMeasurement(p part, before *column) bool {
	all := words(c.source)
	isQuantity := func(word string) bool {
		return !slices.Contains(partNames[p], word) && !slices.Contains(words(before.source), word)
	}
	return slices.ContainsFunc(all, isQuantity) && slices.Contains(unitNames, all[len(all)-1])
}

// stem returns what a name says besides date or time, which trade_date and trade_time have in common.
func (c *column) stem() string {
	return strings.Join(slices.DeleteFunc(words(c.source), func(word string) bool {
		return slices.Contains(partNames[partDate], word) || slices.Contains(partNames[partClock], word)
	}), " ")
}

func (c *column) rank() rank {
	name := plainName(c.source)
	switch {
	case name == "timestamp":
		return rankTimestamp
	case slices.Contains(timeNames, name):
		return rankTime
	case name == "t" || name != "data" && (c.namedAs(partDate) || c.namedAs(partClock)):
		return rankDate
	case strings.HasSuffix(name, "timestamp") || strings.HasSuffix(name, "time") || strings.HasSuffix(c.source, "_at"):
		return rankSuffix
	case slices.Contains(hintNames, name), slices.ContainsFunc(words(c.source), hintsAtTime):
		return rankHint
	}
	return rankAny
}

func hintsAtTime(word string) bool {
	return word == "at" || word == "timestamp" || slices.Contains(timeNames, word) || word != "data" && slices.Contains(partNames[partDate], word)
}
